"""Attention with dropout, as operators whose mask follows from a random number for each row.

PyTorch's fused operators keep their generator's state in a form that only their own backward
reads. src/lower/ops/nn/attention.cpp lowers these two. Their bodies serve code that runs the
graphs without Fusewire, as compiled autograd does with a backward.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fusewire import _core, _torch
from fusewire._torch import composites

ATTENTION = torch.ops.aten.scaled_dot_product_attention.default
HEAD_WIDTHS = range(8, 257)


def weights_and_gains(
    q: Tensor, k: Tensor, bias: Tensor | None, seeds: Tensor, p: float, causal: bool, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The softmax, each row's log-sum-exp, and the factor that dropout gives each weight."""
    wide = torch.promote_types(q.dtype, torch.float32)
    scores = q.to(wide) @ k.to(wide).mT * scale + (0 if bias is None else bias)
    if causal:
        scores = scores.where(torch.ones_like(scores, dtype=torch.bool).tril(), -torch.inf)
    step, *rounds = _core.DROPOUT_MULTIPLIERS
    x = seeds[..., None] + torch.arange(k.shape[2], dtype=torch.int32, device=k.device) * step
    for multiplier in rounds:
        x = (x ^ (x >> 16 & 0xFFFF)) * multiplier
    gains = (x <= int((1 - p) * (2**32 - 1)) - 2**31).to(wide) / (1 - p)
    weights = torch.ops.aten._safe_softmax(scores, -1)
    return weights, scores.logsumexp(-1).nan_to_num(neginf=0), gains


def result_like(q: Tensor, v: Tensor, order: Sequence[int]) -> Tensor:
    return torch.empty_permuted(
        (*q.shape[:3], v.shape[3]), [*order], dtype=q.dtype, device=q.device
    )


@torch.library.custom_op("fusewire::attention_with_dropout", mutates_args=())
def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    seeds: Tensor,
    p: float,
    causal: bool,
    scale: float,
    order: Sequence[int],
) -> tuple[Tensor, Tensor]:
    weights, logarithms, gains = weights_and_gains(q, k, bias, seeds, p, causal, scale)
    result = result_like(q, v, order).copy_(weights * gains @ v.to(gains.dtype))
    return result, logarithms.float().contiguous()


@forward.register_fake
def trace_forward(q: Tensor, _k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return result_like(q, v, rest[-1]), q.new_empty(q.shape[:3], dtype=torch.float32)


@torch.library.custom_op("fusewire::attention_with_dropout_backward", mutates_args=())
def backward(
    gradient: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    seeds: Tensor,
    result: Tensor,
    logarithms: Tensor,
    p: float,
    causal: bool,
    scale: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    weights, _, gains = weights_and_gains(q, k, bias, seeds, p, causal, scale)
    wide, kept = gains.dtype, weights * gains
    terms = kept * (gradient.to(wide) @ v.to(wide).mT)
    of_scores = terms - weights * terms.sum(-1, keepdim=True)
    of_q, of_k, of_v, of_bias = trace_backward_of(q, k, v, bias)
    return (
        of_q.copy_(of_scores @ k.to(wide) * scale),
        of_k.copy_(of_scores.mT @ q.to(wide) * scale),
        of_v.copy_(kept.mT @ gradient.to(wide)),
        of_bias.copy_(of_scores),
    )


def trace_backward_of(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Any:
    of_bias = (q if bias is None else bias).new_empty((*q.shape[:3], k.shape[2]))
    return *map(torch.empty_like, (q, k, v)), of_bias


backward.register_fake(lambda _gradient, *given: trace_backward_of(*given[:4]))


def save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[:5], *output)
    ctx.settings = inputs[5:8]


def differentiate(ctx: Any, gradient: Tensor, _of_logarithms: Tensor) -> tuple[Any, ...]:
    found = zip(
        backward(gradient, *ctx.saved_tensors, *ctx.settings), ctx.needs_input_grad, strict=False
    )
    return *(x if is_needed else None for x, is_needed in found), *[None] * 5


forward.register_autograd(differentiate, setup_context=save)


def takes(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, p: Any) -> bool:
    """True if the compiler will cover this call, so that no body above runs in its place."""
    given = (q, k, v) if mask is None else (q, k, v, mask)
    return (
        isinstance(p, float)
        and 0 < p < 1
        and all(map(_torch.is_plain_in_tracing, given))
        and all(_torch.at_traced_sizes(x) is not None for x in given)
        and q.dim() == k.dim() == v.dim() == 4
        and q.dtype in (torch.float32, torch.float16, torch.bfloat16)
        and all(isinstance(x.shape[3], int) and x.shape[3] in HEAD_WIDTHS for x in (q, v))
        and _torch.guard_or_false(
            (q.shape[0] == k.shape[0]) & (q.shape[0] == v.shape[0]) & (k.shape[1] == v.shape[1])
        )
        and _torch.guard_or_false((q.numel() > 0) & (k.shape[2] > 1) & (q.shape[1] >= k.shape[1]))
        and (q.is_cpu or (q.is_cuda and torch.cuda.get_device_capability(q.device) >= (8, 0)))
    )


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, p: float, causal: bool, **options: Any
) -> Tensor:
    # PyTorch's own form checks the arguments, and lays out the result as later views expect.
    with _torch.without_recording():
        like = composites.expand(ATTENTION, q, k, v, mask, p, causal, **options)
        order = _torch.at_traced_sizes(like).dim_order()  # type: ignore[union-attr]
    if mask is not None:
        if mask.dtype == torch.bool:
            mask = torch.zeros_like(mask, dtype=q.dtype).masked_fill(~mask, -torch.inf)
        mask = mask.expand(*q.shape[:3], k.shape[2])
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    seeds = torch.randint(-(2**31), 2**31, q.shape[:3], dtype=torch.int32, device=q.device)
    scale = q.shape[3] ** -0.5 if options.get("scale") is None else options["scale"]
    result: Tensor = forward(q, k, v, mask, seeds, p, causal, scale, order)[0]
    return result
