"""Runs a traced operator in eager, on stand-ins for its tensors, to see its result's layout."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fusewire import _torch


class UnknownArgumentError(Exception):
    """An argument depends on data, or cannot be imitated."""


@dataclass(frozen=True)
class StandIn:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool  # Some operators choose their kernel by it.

    def full_of(self, fill: int) -> torch.Tensor:
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        memory = torch.full((max(last + 1, 0),), fill, dtype=self.dtype, device=self.device)
        return memory.as_strided(self.shape, self.strides).requires_grad_(self.requires_grad)


def described(given: Any) -> Hashable:
    """An argument as it was in tracing, with no symbols."""
    if isinstance(given, list | tuple):
        return tuple(map(described, given))
    if isinstance(given, torch.Tensor):
        if (model := _torch.at_traced_sizes(given)) is not None:
            trains = given.requires_grad and torch.is_grad_enabled()
            return StandIn(tuple(model.shape), model.stride(), given.dtype, given.device, trains)
    elif isinstance(given, torch.SymInt):
        if (hint := _torch.hint_of(given, _torch.expression_of(given))) is not None:
            return hint
    elif not isinstance(given, torch.SymFloat | torch.SymBool):
        return given
    raise UnknownArgumentError


@functools.lru_cache(maxsize=1024)
def run(
    function: Callable[..., Any], args: Any, options: Any, fill: int, _uses_cudnn: bool
) -> tuple[int, ...]:
    def made(given: Any) -> Any:
        if isinstance(given, tuple):
            return list(map(made, given))
        return given.full_of(fill) if isinstance(given, StandIn) else given

    # The caller's hooks must not see what a stand-in's backward would save.
    with torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda saved: saved):
        results = function(*made(args), **dict(made(options)))
    return (results if isinstance(results, torch.Tensor) else results[0]).dim_order()


def order_in_eager(
    function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any], fill: int
) -> list[int] | None:
    """The dimensions of the first result, outermost first, unless eager cannot be asked."""
    with _torch.outside_tracing(), _torch.with_eagers_own_kernels():
        try:
            arguments = described(args), described(tuple(options.items()))
            return list(run(function, *arguments, fill, torch.backends.cudnn.enabled))
        except (UnknownArgumentError, RuntimeError):
            return None  # Tracing reports a bad call, and a lack of memory need not fail it.
