"""Checks samples of PyTorch's operator database against eager, forward and backward.

A sample counts only if the `aot_eager` backend passes it, because tracing is not ours to mend.
"""

import functools
import warnings
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_leaves, tree_map_only

from harness import engines
from harness.checking import TOLERANCES, layouts, replica

# One graph for many samples shares the cost of tracing and of starting a compiler.
SAMPLES_PER_GRAPH = 32
# A few huge elements must not widen the tolerance of all the others.
LARGEST_SCALE = 1e15
DATA_DEPENDENT = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}


def name_of(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def samples_of(op, dtype, device):
    torch.manual_seed(0)
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes(device)
    return list(
        op.sample_inputs(device, dtype, requires_grad=has_gradient and dtype.is_floating_point)
    )


def is_plain(tensor):
    return isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided


def with_gaps(sample):
    """A sample with a sparse tensor stays as it is."""
    tensors = [x for x in tree_leaves((sample.input, sample.args)) if isinstance(x, torch.Tensor)]
    return sample.noncontiguous() if all(map(is_plain, tensors)) else sample


def permuted(tensor, order):
    """The same elements, with the dimensions laid out in order(rank), outermost first."""
    if not is_plain(tensor) or tensor.dim() < 2:
        return tensor
    like = {"dtype": tensor.dtype, "device": tensor.device}
    relaid = torch.empty_permuted(tensor.shape, order(tensor.dim()), **like)
    return relaid.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)


def copied(tensor, widen):
    if not is_plain(tensor) or tensor.is_conj():
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)
    if widen and tensor.is_floating_point():
        return tensor.detach().double().requires_grad_(tensor.requires_grad)
    return replica(tensor.detach(), tensor.device).requires_grad_(tensor.requires_grad)


def observe(fn, samples, widen=False):
    """For each sample: its inputs after the call and its outputs, and its gradients."""
    calls = [(s.input, tuple(s.args), dict(s.kwargs)) for s in samples]
    calls = tree_map_only(torch.Tensor, functools.partial(copied, widen=widen), calls)
    torch.manual_seed(1)
    results = [tree_leaves(result) for result in fn(calls)]
    inputs = [[x for x in tree_leaves(call) if isinstance(x, torch.Tensor)] for call in calls]
    roots, seeds = [], []
    for result in results:
        generator = torch.Generator().manual_seed(2)
        for root in (x for x in result if is_plain(x) and x.requires_grad):
            roots.append(root)
            seeds.append(torch.randn(root.shape, generator=generator).bfloat16().to(root))
    if roots:
        torch.autograd.backward(roots, seeds)
    gradients = [[gradient_of(x) for x in given if x.requires_grad] for given in inputs]
    return [(i + r, g) for i, r, g in zip(inputs, results, gradients, strict=True)]


def gradient_of(tensor):
    return torch.zeros_like(tensor) if tensor.grad is None else tensor.grad


def calling(op):
    function = op.get_op()
    return lambda calls: [function(first, *args, **kwargs) for first, args, kwargs in calls]


def compare_values(got, want, exact_of):
    """A float may also differ from eager's by being at least as near to the result in double."""
    if not isinstance(want, torch.Tensor):
        return torch.testing.assert_close(got, want, equal_nan=True) if want != got else None
    assert (got.dtype, got.shape, got.device) == (want.dtype, want.shape, want.device)
    tolerance = TOLERANCES.get(want.dtype.to_real(), 0)
    got, want = got.detach().to_dense(), want.detach().to_dense()
    if not tolerance or not want.numel():
        return torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
    magnitudes = want.abs().double()
    scale = float(magnitudes.where(magnitudes < LARGEST_SCALE, 0).mean())
    # A result that cancels has no scale of its own. The floor is that of torch.testing, or where it
    # has cancelled altogether, one rounding of a term near 1.
    floor = max(tolerance * scale, 1e-7 if want.dtype.to_real() == torch.float64 else 1e-5)
    floor = floor if scale else max(floor, torch.finfo(want.dtype).eps)
    is_close = torch.isclose(got, want, tolerance, floor, equal_nan=True)
    if not is_close.all() and (exact := exact_of()) is not None:
        is_close |= torch.isclose(got, exact.to(got), tolerance, floor, equal_nan=True)
        is_close |= (got - exact).abs() <= (want - exact).abs().nan_to_num(0, 0).max()
    assert is_close.all(), f"{got[~is_close][:4].tolist()} against {want[~is_close][:4].tolist()}"


def difference(op, sample, got, want):
    """What is wrong with one sample's results, or nothing."""

    def exact(place):
        try:
            values, gradients = observe(calling(op), [sample], widen=True)[0]
        except Exception:
            return None
        return (values + gradients)[place].detach().to_dense()

    try:
        for place, pair in enumerate(zip(got[0] + got[1], want[0] + want[1], strict=True)):
            if "empty" in op.name:
                pair = map(torch.zeros_like, pair)
            compare_values(*pair, functools.partial(exact, place))
        place = "layouts"
        ours, theirs = (layouts([x for x in seen[0] if is_plain(x)]) for seen in (got, want))
        assert ours == theirs, f"{ours} against {theirs}"
    except (AssertionError, ValueError) as error:
        return f"tensor {place}: {error}"
    return None


def differences(op, samples, backend, choices, fullgraph):
    torch.compiler.reset()
    want = observe(calling(op), samples)
    compiled = torch.compile(calling(op), backend=backend, fullgraph=fullgraph)
    found = {}
    for choice, label in enumerate(choices):
        if label != "aot_eager":
            backend.chosen = choice
        for place, got in enumerate(observe(compiled, samples)):
            if wrong := difference(op, samples[place], got, want[place]):
                found.setdefault(place, f"{label}: {wrong}")
    return found


def failing_under_aot_eager(op, samples):
    try:
        return differences(op, samples, "aot_eager", ["aot_eager"], len(samples) > 1)
    except Exception:
        return range(len(samples))


def failures_in(op, samples, chosen_engines):
    backend = engines.Switchable([(engine, {"eager_random": True}) for engine in chosen_engines])
    try:
        found = differences(op, samples, backend, chosen_engines, len(samples) > 1)
    except Exception as error:
        if len(samples) > 1:
            return [fault for s in samples for fault in failures_in(op, [s], chosen_engines)]
        found = {0: f"{type(error).__name__}: {error}"}
    excused = failing_under_aot_eager(op, samples) if found else ()
    return [
        f"{wrong[:400]}\n    for {samples[place].summary()[:400]}"
        for place, wrong in found.items()
        if place not in excused
    ]


def failures(op, samples, chosen_engines, dynamic=False):
    settings = torch._dynamo.config.patch(**DATA_DEPENDENT, assume_static_by_default=not dynamic)
    with warnings.catch_warnings(), settings, unseeded():
        warnings.simplefilter("ignore")
        return [
            fault
            for first in range(0, len(samples), SAMPLES_PER_GRAPH)
            for fault in failures_in(op, samples[first : first + SAMPLES_PER_GRAPH], chosen_engines)
        ]


def call_unseeded(function, *args, **kwargs):
    return function(*args, **kwargs)


def unseeded():
    """Seeding inside a graph would break it, so observe() seeds."""
    return mock.patch.object(database, "wrapper_set_seed", call_unseeded)
