"""The few operators that are rewritten in tracing, because lowering would come too late."""

from collections.abc import Sequence
from typing import Any

import torch

from fusewire import _torch

aten = torch.ops.aten


def threshold_backward(gradient: torch.Tensor, x: torch.Tensor, threshold: float) -> Any:
    """In two steps, so that a ReLU's mask is a value of the graph and can be saved as bits."""
    if threshold != 0 or x.dtype != gradient.dtype:
        return NotImplemented
    return torch.where(x <= 0, 0, gradient)


def assert_async(condition: torch.Tensor) -> None:
    """Tracing removes an assert that has no message, as if it had no effect."""
    aten._assert_async.msg(condition, "")


def unique(x: torch.Tensor, is_sorted: bool = True, return_inverse: bool = False) -> Any:
    """torch 2.11 traces this form on zeros, and so takes its result to have one element."""
    return aten._unique2(x, is_sorted, return_inverse)[:2]


def order_if_traced_wrongly(
    x: torch.Tensor, indices: list[torch.Tensor], first: int, is_cuda: bool
) -> list[int] | None:
    """Eager's order of the result's dimensions, for adjacent indices from dimension `first` on."""
    end = first + len(indices)
    picked = torch.broadcast_shapes(*(given.shape for given in indices))
    shape = (*x.shape[:first], *picked, *x.shape[end:])
    own = (*x.stride()[:first], *[0] * len(picked), *x.stride()[end:])
    operands = [torch.empty_strided(shape, own, device="meta")]
    spread = [given.expand(picked) for given in indices]
    if is_cuda and len({given.stride() for given in spread}) > 1:
        spread = [given.contiguous() for given in spread]
    padded = (*[1] * first, *picked, *[1] * (x.dim() - end))
    operands += [given.reshape(padded).expand(shape) for given in spread]
    traced, eager = (_torch.elementwise_order(*seen) for seen in (operands[:1], operands))
    moved = [[dim for dim in order if shape[dim] > 1] for order in (traced, eager)]
    return None if 0 in shape or moved[0] == moved[1] else eager


def index(x: torch.Tensor, indices: Sequence[torch.Tensor | None]) -> Any:
    """Tracing lays the result out after `x` alone, where eager also looks at the indices."""
    places = [place for place, given in enumerate(indices) if given is not None]
    tensors = [given for given in indices if given is not None]
    is_plain = all(given.dtype == torch.int64 and given.device == x.device for given in tensors)
    if not places or places[-1] - places[0] >= len(places) or not is_plain:
        return NotImplemented
    first, end = places[0], places[-1] + 1
    with _torch.outside_tracing():
        models = [model for t in (x, *tensors) if (model := _torch.at_traced_sizes(t)) is not None]
        if len(models) <= len(tensors):
            return NotImplemented
        eager = order_if_traced_wrongly(models[0], models[1:], first, x.is_cuda)
    if eager is None:
        return NotImplemented
    picked = torch.broadcast_shapes(*(given.shape for given in tensors))
    shape = (*x.shape[:first], *picked, *x.shape[end:])
    laid_out = torch.empty_permuted(shape, eager, dtype=x.dtype, device=x.device)
    return aten.copy(laid_out, aten._unsafe_index(x, indices))


DECOMPOSITIONS = {
    aten._assert_async.default: assert_async,
    aten._unique.default: unique,
    aten.index.Tensor: index,
    aten.threshold_backward.default: threshold_backward,
}
