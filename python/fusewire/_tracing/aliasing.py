"""How the inputs of a graph share memory, which a trace relies on and Dynamo does not guard."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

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


class TracedAliasing:
    def __init__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> None:
        nodes = module.graph.find_nodes(op="placeholder")
        fakes = [n.meta.get("example_value", x) for n, x in zip(nodes, inputs, strict=True)]
        self._indices = [index for index, fake in enumerate(fakes) if is_strided(fake)]
        # None stands for a symbol, which may have any value.
        self.placements = [
            [None if isinstance(number, torch.SymInt) else number for number in numbers]
            for numbers in placements([fakes[index] for index in self._indices])
        ]
        sharers = Counter(first for first, *_ in self.placements)
        self._shared = [i for i, (first, *_) in enumerate(self.placements) if sharers[first] > 1]

    def holds_for(self, inputs: Sequence[Any]) -> bool:
        """True if those that shared a storage in tracing do so in the same way."""
        now = placements([inputs[index] for index in self._indices])
        return all(
            len(now[i]) == len(self.placements[i])
            and all(old in (None, new) for old, new in zip(self.placements[i], now[i], strict=True))
            for i in self._shared
        )


def or_eagerly(
    compiled: Callable[..., Any],
    module: fx.GraphModule,
    conditions: Sequence[Callable[[Sequence[Any]], bool]],
) -> Callable[..., Any]:
    """Runs Dynamo's own graph for inputs that the trace is not valid for."""

    def run(*inputs: Any) -> Any:
        reason = "inputs that it changes lie otherwise than in tracing"
        if not conditions or all(holds(inputs) for holds in conditions):
            try:
                return compiled(*inputs)
            except _core.UnsuitableInputs as error:
                reason = str(error)
        log.info("a call runs eagerly: %s", reason)
        return module(*inputs)

    return run
