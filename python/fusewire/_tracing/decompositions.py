"""The few operators that are rewritten in tracing, because lowering would come too late."""

import functools
from typing import Any

import torch

from fusewire import _core, _torch
from fusewire._torch import composites
from fusewire._tracing import attention_dropout
from fusewire._tracing.attention_dropout import ATTENTION
from fusewire._tracing.complex_numbers import with_complex_numbers
from fusewire._tracing.contractions import CONTRACTIONS
from fusewire._tracing.eager_layouts import LAYOUT_CORRECTIONS

aten = torch.ops.aten


def threshold_backward(gradient: torch.Tensor, x: torch.Tensor, threshold: float) -> Any:
    """Takes two steps, so that a ReLU's mask is a value of the graph and can be saved as bits."""
    if threshold != 0 or x.dtype != gradient.dtype:
        return NotImplemented
    return torch.where(x <= 0, 0, gradient)


def assert_async(condition: torch.Tensor) -> None:
    """Tracing removes an assert that has no message, as if it had no effect."""
    aten._assert_async.msg(condition, "")


def unique(x: torch.Tensor, is_sorted: bool = True, return_inverse: bool = False) -> Any:
    """torch 2.11 traces this form on zeros, and so takes its result to have one element."""
    return aten._unique2(x, is_sorted, return_inverse)[:2]


def cumprod_backward(gradient: torch.Tensor, x: torch.Tensor, dim: int, out: torch.Tensor) -> Any:
    """PyTorch traces a form that takes a product for each position, so as not to look for zeros."""
    x, out = x.conj(), out.conj()
    is_zero = x == 0
    zeros = is_zero.cumsum(dim, dtype=torch.int32)
    is_before, is_first = zeros == 0, is_zero & (zeros == 1)
    later = torch.where(is_before, gradient * out, 0).flip(dim).cumsum(dim).flip(dim)
    without_first = torch.where(is_first, 1, x).cumprod(dim)
    at_first = torch.where(zeros == 1, gradient * without_first, 0).sum(dim, keepdim=True)
    return torch.where(is_before, later / x, torch.where(is_first, at_first, 0))


def scaled_dot_product_attention(
    settings: _core.Options,
    query: torch.Tensor,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    # A GPU's fused forms would refuse a mask whose keys are not adjacent.
    if query.is_cuda and attn_mask is not None and attn_mask.dim() and attn_mask.stride(-1) != 1:
        attn_mask = attn_mask.clone(memory_format=torch.contiguous_format)
    if key.dim() == value.dim() == 4:  # A guard is cheaper than the kernel's own check.
        torch._check(key.size(2) == value.size(2), lambda: "keys and values differ in length")
    given = query, key, value, attn_mask, dropout_p
    generates = settings.generate_attention
    if generates is None:  # With dropout, the library is slow beside a mask, and has no CPU kernel.
        generates = query.is_cpu or (attn_mask is not None and query.dtype != torch.float32)
    if generates and not settings.eager_random and attention_dropout.takes(*given):
        return attention_dropout.attend(*given, is_causal, **options)
    return composites.expand(ATTENTION, *given, is_causal, **options)


def composites_for(settings: _core.Options) -> dict[Any, Any]:
    """Autograd expands these before any decomposition sees them."""
    return {
        aten.cumprod_backward.default: cumprod_backward,
        ATTENTION: functools.partial(scaled_dot_product_attention, settings),
    }


DECOMPOSITIONS = {
    aten._assert_async.default: assert_async,
    aten._unique.default: unique,
    aten.threshold_backward.default: threshold_backward,
    **CONTRACTIONS,
    **(with_complex_numbers(LAYOUT_CORRECTIONS) if _torch.LAYOUTS else {}),
}
