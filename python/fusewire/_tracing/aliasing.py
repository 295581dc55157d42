"""How the inputs of a graph share memory, which a trace relies on and Dynamo does not guard."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from fusewire import _core, _torch
from fusewire._importer.values import is_strided

log = logging.getLogger("fusewire")


def placements(tensors: Sequence[torch.Tensor]) -> list[list[Any]]:
    """For each tensor: the index of the first one with its storage, and its offset. A tensor that
    shares its storage also has the layout of its base."""
    storages = list(map(_torch.storage_identity, tensors))
    sharers = Counter(storages)
    firsts: dict[int, int] = {}
    found = []
    for index, (tensor, storage) in enumerate(zip(tensors, storages, strict=True)):
        found.append([firsts.setdefault(storage, index), tensor.storage_offset()])
        if sharers[storage] > 1 and (base := _torch.base_of(tensor)) is not None:
            found[-1] += [*base.shape, *base.stride(), base.storage_offset(), base.requires_grad]
    return found


class TracedAliasing(NamedTuple):
    indices: list[int]  # Those of the inputs that are strided tensors.
    placements: list[list[Any]]  # None stands for a symbol, which may have any value.

    @staticmethod
    def of(module: fx.GraphModule, inputs: Sequence[Any]) -> "TracedAliasing":
        nodes = module.graph.find_nodes(op="placeholder")
        fakes = [n.meta.get("example_value", x) for n, x in zip(nodes, inputs, strict=True)]
        indices = [index for index, fake in enumerate(fakes) if is_strided(fake)]
        traced = [
            [None if isinstance(number, torch.SymInt) else number for number in numbers]
            for numbers in placements([fakes[index] for index in indices])
        ]
        return TracedAliasing(indices, traced)

    def holds_for(self, inputs: Sequence[Any]) -> bool:
        """True if those that shared a storage in tracing do so in the same way."""
        sharers = Counter(first for first, *_ in self.placements)
        pairs = zip(self.placements, placements([inputs[i] for i in self.indices]), strict=True)
        return all(
            len(now) == len(traced)
            and all(old in (None, new) for old, new in zip(traced, now, strict=True))
            for traced, now in pairs
            if sharers[traced[0]] > 1
        )


def fill_their_storages(inputs: Sequence[Any], indices: Sequence[int]) -> bool:
    tensors = (inputs[index] for index in indices)
    return all(x.is_contiguous() and x.nbytes == x.untyped_storage().nbytes() for x in tensors)


class Conditions(NamedTuple):
    """What a call's inputs must satisfy for a trace to hold, beside what the executor checks."""

    filling: Sequence[int]  # The indices of inputs that must fill their storages.
    aliasing: TracedAliasing | None

    def hold_for(self, inputs: Sequence[Any]) -> bool:
        return fill_their_storages(inputs, self.filling) and (
            self.aliasing is None or self.aliasing.holds_for(inputs)
        )


def or_eagerly(
    compiled: Callable[..., Any], module: Callable[..., Any], conditions: Conditions
) -> Callable[..., Any]:
    """Runs Dynamo's own graph for inputs that the trace is not valid for."""
    has_any = any(conditions)

    def run(*inputs: Any) -> Any:
        reason = "inputs that it changes lie otherwise than in tracing"
        if not has_any or conditions.hold_for(inputs):
            try:
                return compiled(*inputs)
            except _core.UnsuitableInputs as error:
                reason = str(error)
        log.info("a call runs eagerly: %s", reason)
        return module(*inputs)

    return run
