"""Compares a compiled function with eager: values, gradients, dtypes, strides and aliasing."""

import copy
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import fusewire
from harness import engines

# By default cuBLAS may round the partial sums of a split-K matmul to halves.
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False

# Sums are taken in another order than eager's, and halves then round the other way at times.
TOLERANCES = {
    torch.float64: 1e-9,
    torch.float32: 1e-4,
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
}


@dataclass
class Outcome:
    graphs: list

    @property
    def kernels(self):
        return [kernel for graph in self.graphs for kernel in graph["kernels"]]

    @property
    def tilings(self):
        return [kernel["tiling"] for kernel in self.kernels]

    @property
    def library_calls(self):
        return [call for graph in self.graphs for call in graph["library_calls"]]

    @property
    def chunks(self):
        return max(
            (step["chunk"] for graph in self.graphs for step in graph["timeline"]), default=0
        )

    @property
    def fallbacks(self):
        return [call["operator"] for graph in self.graphs for call in graph["fallbacks"]]


def replica(tensor, device):
    """Keeps the strides and the offset, which clone() and to() may not."""
    storage = tensor.untyped_storage().to(device=device).clone()
    same = torch.empty(0, dtype=tensor.dtype, device=device)
    same.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    return same.requires_grad_(tensor.requires_grad)


def observe(fn, args, device, tangent=None):
    args = tree_map_only(torch.Tensor, lambda t: replica(t, device), args)
    inputs, outputs = tree_leaves(args), tree_leaves(fn(*args))
    if isinstance(fn, torch.nn.Module):
        inputs += [*fn.parameters(), *fn.buffers()]
    roots = [t for t in outputs if getattr(t, "requires_grad", False)]
    gradients = []
    if roots:
        generator = torch.Generator().manual_seed(1)
        seeds = [torch.randn(t.shape, generator=generator).to(t) for t in roots]
        if tangent is not None:
            seeds = [torch.full_like(t, tangent) for t in roots]
        leaves = [t for t in inputs if getattr(t, "requires_grad", False)]
        gradients = list(torch.autograd.grad(roots, leaves, seeds, materialize_grads=True))
    return inputs + outputs, gradients


def layouts(tensors):
    owners, found = {}, []
    for position, t in enumerate(tensors):
        if isinstance(t, torch.Tensor) and t.numel():
            strides = [stride for stride, size in zip(t.stride(), t.shape, strict=True) if size > 1]
            owner = owners.setdefault(t.untyped_storage().data_ptr(), position)
            found.append((position, strides, owner))
    return found


def assert_same(got, want, exact):
    for position, (actual, expected) in enumerate(zip(got, want, strict=True)):
        tolerance = 0 if exact else TOLERANCES.get(getattr(expected, "dtype", None), 0)
        scale = 0
        if tolerance and expected.numel():
            scale = float(expected.detach().double().nan_to_num(0, 0, 0).abs().mean())
        torch.testing.assert_close(
            actual,
            expected,
            rtol=tolerance,
            atol=tolerance * scale,
            equal_nan=True,
            msg=lambda message, position=position: f"tensor {position}: {message}",
        )


def check(engine, fn, *args, more=(), exact=False, fallbacks=(), tangent=None, **settings):
    """Calls `fn` on `args` and on each tuple in `more`, compiled and not."""
    device = engines.device_of(engine)
    reference = fn
    if isinstance(fn, torch.nn.Module):
        reference = copy.deepcopy(fn.to(device))
    settings.setdefault("fullgraph", True)
    compiled = torch.compile(fn, backend=engines.backend(engine), **settings)
    with fusewire.explain() as report:
        for call in (args, *more):
            want, wanted_gradients = observe(reference, call, device, tangent)
            got, gradients = observe(compiled, call, device, tangent)
            assert_same(got + gradients, want + wanted_gradients, exact)
            assert layouts(got) == layouts(want), f"{layouts(got)} against {layouts(want)}"
    outcome = Outcome(report.to_dict()["graphs"])
    assert outcome.graphs
    assert set(outcome.fallbacks) == set(fallbacks), str(report)
    return outcome


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype)


def param(*shape, dtype=torch.float32):
    return randn(*shape, dtype=dtype).requires_grad_()


def ints(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, dtype=dtype)
