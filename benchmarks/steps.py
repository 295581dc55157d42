"""A workload's step, and how far its results lie from the expected ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from workload import Builder, Workload, built

Row = dict[str, Any]
Tensors = list[torch.Tensor]
Step = Callable[[], list[Tensors]]  # A step gives its outputs, then its gradients if it trains.

# CUDA graphs replay after this many further steps.
WARM_UP_STEPS = 4


def make_step(work: Workload, fn: Callable[..., Any]) -> Step:
    params = list(work.fn.parameters()) if isinstance(work.fn, torch.nn.Module) else []
    leaves = [x for x in tree_leaves(work.args) + params if getattr(x, "requires_grad", False)]
    seeds: Tensors = []

    def step() -> list[Tensors]:
        with torch.set_grad_enabled(work.train):
            outputs = work.state if (result := fn(*work.args)) is None else tree_leaves(result)
        if not work.train:
            return [outputs]
        if not seeds:
            torch.manual_seed(1)
            for x in outputs:  # randn_like would draw other values for another layout or dtype.
                seeds.append(torch.empty_like(x).copy_(torch.randn(x.shape, device=x.device)))
        grads = torch.autograd.grad(outputs, leaves, seeds, allow_unused=True)
        return [outputs, [g for g in grads if g is not None]]

    return step


def buffers(work: Workload) -> Tensors:
    """The buffers that training may update, such as running statistics."""
    return list(work.fn.buffers()) if work.train and isinstance(work.fn, torch.nn.Module) else []


def with_buffers(work: Workload, results: list[Tensors]) -> list[Tensors]:
    copies = [x.clone() for x in buffers(work)]
    return [*results, copies] if copies else results


def widened(x: torch.Tensor) -> torch.Tensor:
    return x if x.is_complex() else x.float()


@torch.no_grad()
def distance(work: Workload, got: list[Tensors], want: list[Tensors]) -> Row:
    """Relative error of the worst group, and of the worst tensor that is not nearly zero."""
    if work.judge:
        return dict.fromkeys(("error", "tensor_error"), work.judge(*got[0], *work.args))
    groups, tensors = [], []
    for ours, theirs in zip(got, want, strict=True):
        pairs = zip(ours, theirs, strict=True)
        off = torch.stack([(widened(g) - widened(w)).norm() for g, w in pairs])
        size = torch.stack([widened(w).norm() for w in theirs])
        groups.append(off.norm() / size.norm())
        tensors.append((off / size.clamp_min(0.05 * size.median() + 1e-30)).max())
    group, tensor = (float(torch.stack(x).max().nan_to_num(torch.inf)) for x in (groups, tensors))
    return {"error": group, "tensor_error": tensor}


def worst(*rows: Row) -> Row:
    # A judge may give NaN, which max would pass over.
    return {
        field: torch.tensor([row[field] for row in rows], dtype=torch.float64).max().item()
        for field in ("error", "tensor_error")
    }


def failure(error: Exception) -> Row:
    return {"failed": " ".join(f"{type(error).__name__}: {error}".split())[:400]}


class Trial:
    """A workload, and the results that its first step must give under any backend."""

    def __init__(self, build: Builder, device: str) -> None:
        self.build, self.device = build, device
        self.work = built(build, device)
        self.first_buffers = [x.clone() for x in buffers(self.work)]
        reference = self.work.reference or self.work
        self.want = with_buffers(reference, make_step(reference, reference.fn)())

    def from_the_start(self) -> Workload:
        """Backends share the weights, to save memory, unless a step updates them."""
        if self.work.state:
            return built(self.build, self.device)
        for buffer, first in zip(buffers(self.work), self.first_buffers, strict=True):
            if not torch.equal(buffer, first):
                buffer.copy_(first)
        return self.work

    def check(self, work: Workload, step: Step, first: list[Tensors]) -> Row:
        """The errors of the first step's results and of a warmed-up step's. It empties `first`."""
        errors = distance(work, with_buffers(work, first), self.want)
        first.clear()
        for _ in range(WARM_UP_STEPS - 1):
            step()
        got = step()
        if work.state:  # The state has moved on from what is expected.
            return errors
        return worst(errors, distance(work, got, self.want[: len(got)]))


def on_new_inputs(work: Workload, build: Builder, device: str) -> tuple[Workload, list[Tensors]]:
    """The same function on new values at new addresses, and the results that it must give."""
    other = built(build, device, seed=2)
    reference = replace(work.reference or work, args=(other.reference or other).args)
    return replace(work, args=other.args), make_step(reference, reference.fn)()
