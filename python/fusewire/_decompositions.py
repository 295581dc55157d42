"""The few operators that are rewritten in tracing, because lowering would come too late."""

from typing import Any

import torch

aten = torch.ops.aten


def log_softmax(x: torch.Tensor, dim: int, half_to_float: bool) -> Any:
    """In pieces, so that the backward keeps the input and two numbers a row, not the result."""
    if x.dim() == 0 or (isinstance(x.shape[dim], int) and x.shape[dim] == 0):
        return NotImplemented
    wide = x.contiguous().to(torch.promote_types(x.dtype, torch.float32))
    shifted = wide - wide.amax(dim, keepdim=True)
    result = shifted - shifted.exp().sum(dim, keepdim=True).log()
    return result if half_to_float else result.to(x.dtype)


def assert_async(condition: torch.Tensor) -> None:
    """Tracing removes an assert that has no message, as if it had no effect."""
    aten._assert_async.msg(condition, "")


def unique(x: torch.Tensor, is_sorted: bool = True, return_inverse: bool = False) -> Any:
    """torch 2.11 traces this form on zeros, and so takes its result to have one element."""
    return aten._unique2(x, is_sorted, return_inverse)[:2]


DECOMPOSITIONS = {
    aten._assert_async.default: assert_async,
    aten._log_softmax.default: log_softmax,
    aten._unique.default: unique,
}
