"""A workload for each operator and module of PyTorch's test databases, in two layouts."""

import functools
import multiprocessing
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from sweep.enlarging import Sample, enlarged, tensors_in
from workload import Builder, Called, Skipped, Target, Workload

Samples = Callable[[], Iterator[Sample]]


def of_operator(op: Any) -> Iterator[Sample]:
    types = [t for t in (torch.float32, torch.int64, torch.bool) if op.supports_dtype(t, "cpu")]
    for sample in op.sample_inputs("cpu", types[0]) if types else ():
        yield Sample(op.get_op, (), (sample.input, *sample.args), dict(sample.kwargs))


def of_module(info: Any) -> Iterator[Sample]:
    for each in info.module_inputs_func(info, "cpu", torch.float32, False, True):
        if each.forward_input is not None:
            make = functools.partial(info.module_cls, **each.constructor_input.kwargs)
            forward = each.forward_input
            yield Sample(
                make, tuple(each.constructor_input.args), tuple(forward.args), forward.kwargs
            )


@functools.cache
def samples_by_name() -> dict[str, Samples]:
    from torch.testing._internal import common_methods_invocations, common_modules

    # Seeding inside a graph would break it.
    common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    named: dict[str, Samples] = {}
    for op in common_methods_invocations.op_db:
        name = f"{op.name}.{op.variant_test_name}".rstrip(".").replace("nn.functional.", "F.")
        named[name] = functools.partial(of_operator, op)
    for info in common_modules.module_db:
        named[info.name] = functools.partial(of_module, info)
    return named


def names() -> list[str]:
    return list(samples_by_name())


def relaid(x: Tensor) -> Tensor:
    """Channels-last for images and volumes, and transposed for matrices."""
    if x.dim() < 2:
        return x
    dim = 1 if x.dim() > 3 else -2
    return x.movedim(dim, -1).contiguous().movedim(-1, dim)


def with_gradients(fn: Callable[..., Any], args: Any, kwargs: Any) -> list[Tensor]:
    """Marks each float argument that has a gradient, and gives the results that then have one."""
    results: list[Tensor] = []
    for x in filter(Tensor.is_floating_point, tensors_in(args)):
        try:
            x.requires_grad_()
            roots = [y for y in tensors_in(fn(*args, **kwargs)) if y.requires_grad]
            torch.autograd.grad(roots, x, list(map(torch.ones_like, roots)))
            results = roots
        except (RuntimeError, NotImplementedError):
            x.requires_grad_(False)
    return results


def workload_of(sample: Sample) -> Workload:
    fn = sample.make(*sample.settings)
    trains = bool(with_gradients(fn, sample.args, sample.kwargs))

    def call(function: Callable[..., Any], args: Any, kwargs: Any) -> list[Tensor]:
        return [y for y in tensors_in(function(*args, **kwargs)) if y.requires_grad or not trains]

    if not call(fn, sample.args, sample.kwargs):
        raise Skipped("it gives no tensor")
    whole = Called(fn, call) if isinstance(fn, nn.Module) else functools.partial(call, fn)
    return Workload(whole, (sample.args, sample.kwargs), trains, fullgraph=False)


def builders(name: str, size: str, cpu_elements: int, gpu_factor: int) -> Iterator[Builder]:
    @functools.cache
    def enlargement() -> Any:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            return enlarged(samples_by_name()[name](), cpu_elements)

    def build(target: Target, is_relaid: bool) -> Workload:
        warnings.simplefilter("ignore")
        sample = enlargement().times(target.pick(gpu_factor, 1)).made()
        if is_relaid:
            if all(relaid(x).stride() == x.stride() for x in tensors_in(sample.args)):
                raise Skipped("it has no other layout")
            sample = Sample(
                sample.make,
                sample.settings,
                tree_map_only(Tensor, relaid, sample.args),
                sample.kwargs,
            )
        return workload_of(sample)

    for is_relaid in (False, True):
        builder = functools.partial(build, is_relaid=is_relaid)
        builder.__name__ = f"{name}:{size}" + ":relaid" * is_relaid  # type: ignore[attr-defined]
        yield builder


def workloads(size: str, cpu_elements: int, gpu_factor: int) -> list[Builder]:
    # Importing the databases starts CUDA, and a worker that forks from here could then not use it.
    with multiprocessing.get_context("fork").Pool(1) as child:
        listed = child.apply(names)
    return [each for name in listed for each in builders(name, size, cpu_elements, gpu_factor)]
