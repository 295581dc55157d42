"""Builds full-sized workloads without touching their memory."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# Smaller tensors get real values, which code such as an optimizer's step count reads.
FEWEST_HOLLOW_ELEMENTS = 1 << 14


def is_large(values: Any) -> bool:
    tensors = (x for x in tree_leaves(values) if isinstance(x, torch.Tensor))
    return any(x.numel() >= FEWEST_HOLLOW_ELEMENTS for x in tensors)


def empty_on(device: str, values: Any) -> Any:
    def empty(x: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)

    return tree_map_only(torch.Tensor, empty, values)


class Hollow(TorchDispatchMode):
    """An operator on large tensors computes nothing, and gives uninitialised results."""

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_factory = any(argument.name == "device" for argument in op._schema.arguments)
        changes_layout = op.is_view or torch.Tag.inplace_view in op.tags
        if changes_layout or not (is_factory or is_large((args, kwargs))):
            return op(*args, **kwargs)
        if op._schema.is_mutable:
            return kwargs.get("out", args[0]) if op._schema.returns else None
        on_meta = empty_on("meta", kwargs) | ({"device": "meta"} if is_factory else {})
        results = op(*empty_on("meta", args), **on_meta)
        return empty_on("cpu", results) if is_large((args, results)) else op(*args, **kwargs)
