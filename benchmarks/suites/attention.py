"""Attention as people write it: by hand, with a mask or bias, or through flex_attention."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from workload import Target, Workload


def heads(t: Target, batch: int, count: int, length: int, width: int) -> list[Tensor]:
    shape = (t.pick(batch, 1), t.pick(count, 2), t.pick(length, 128), width)
    return [t.randn(*shape, grad=t.device == "cuda") for _ in range(3)]


def job(fn: Callable[..., Any], *args: Tensor, kept: float = 1.0) -> Workload:
    """`kept` is the share of scores that the mask leaves. A backward is 2.5 forwards."""
    train = args[0].requires_grad
    flops = 4 * args[0].numel() * args[1].shape[-2] * kept * (3.5 if train else 1)
    return Workload(fn, args, train, flops=flops)


def flex(qkv: list[Tensor], mask: Callable[..., Any], score: Any = None) -> Workload:
    length = qkv[0].shape[-2]
    blocks = create_block_mask(mask, None, None, length, length, device=qkv[0].device)
    at = torch.arange(length)
    kept = mask(0, 0, at[:, None], at).float().mean().item()
    return job(lambda q, k, v: flex_attention(q, k, v, score, blocks), *qkv, kept=kept)


def flex_softcap_train(t: Target) -> Workload:
    def capped(s: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return 50 * torch.tanh(s / 50)

    return flex(heads(t, 1, 16, 4096, 128), lambda b, h, i, j: i >= j, capped)


def flex_window_train(t: Target) -> Workload:
    return flex(heads(t, 1, 16, 4096, 128), lambda b, h, i, j: (i >= j) & (i - j < 1024))


def flex_documents_train(t: Target) -> Workload:
    document = (torch.rand(t.pick(4096, 128)) < 1 / 700).cumsum(0)

    def mask(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return (i >= j) & (document[i] == document[j])

    return flex(heads(t, 2, 12, 4096, 64), mask)


def flex_alibi_train(t: Target) -> Workload:
    slopes = 2 ** -torch.linspace(0.5, 8, 16)

    def sloped(s: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return s + slopes[h] * (j - i)

    return flex(heads(t, 4, 16, 2048, 64), lambda b, h, i, j: i >= j, sloped)


def learned_bias_train(t: Target) -> Workload:
    def fn(q: Tensor, k: Tensor, v: Tensor, table: Tensor) -> Tensor:
        at = torch.arange(q.shape[-2], device=q.device)
        bias = table[:, (at[:, None] - at).clamp(-128, 127) + 128]
        return F.scaled_dot_product_attention(q, k, v, bias.to(q.dtype))

    qkv = heads(t, 16, 12, 1024, 64)
    return job(fn, *qkv, torch.randn(qkv[0].shape[1], 256, requires_grad=True))


def padded_causal_train(t: Target) -> Workload:
    def fn(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
        at = torch.arange(q.shape[-2], device=q.device)
        return F.scaled_dot_product_attention(q, k, v, (at[:, None] >= at) & (at < lengths))

    qkv = heads(t, 4, 16, 2048, 128)
    batch, _, length, _ = qkv[0].shape
    return job(fn, *qkv, torch.randint(length // 2, length, (batch, 1, 1, 1)), kept=0.46)


def written_out_train(t: Target) -> Workload:
    def fn(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = 30 * torch.tanh(q @ k.mT * (0.125 / 30))
        ahead = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
        weights = scores.masked_fill(ahead, -torch.inf).softmax(-1, dtype=torch.float32)
        return weights.to(v.dtype) @ v

    return job(fn, *heads(t, 4, 12, 2048, 64), kept=0.5)


def image_windows_train(t: Target) -> Workload:
    def fn(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        return (q * 32**-0.5 @ k.mT + bias).softmax(-1) @ v

    qkv = [t.randn(t.rows(8192), 3, 49, 32, grad=True) for _ in range(3)]
    return job(fn, *qkv, t.randn(3, 49, 49, grad=True))


def pair_bias_train(t: Target) -> Workload:
    def fn(q: Tensor, k: Tensor, v: Tensor, pair: Tensor, gate: Tensor, keep: Tensor) -> Tensor:
        scores = q @ k.mT * 32**-0.5 + pair + (keep - 1) * 1e4
        return (scores.softmax(-1) @ v) * gate.sigmoid()

    side = t.pick(384, 32)
    q, k, v, gate = (t.randn(side, 4, side, 32, grad=True) for _ in range(4))
    keep = (torch.rand(side, 1, 1, side) > 0.1).to(t.dtype)
    return job(fn, q, k, v, t.randn(4, side, side, grad=True), gate, keep)


def plain_causal_train(t: Target) -> Workload:
    """The library's attention is at its best here, which bounds what a generated one can do."""

    def fn(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    return job(fn, *heads(t, 1, 16, 4096, 128), kept=0.5)


WORKLOADS = [
    flex_softcap_train,
    flex_window_train,
    flex_documents_train,
    flex_alibi_train,
    learned_bias_train,
    padded_causal_train,
    written_out_train,
    image_windows_train,
    pair_bias_train,
    plain_causal_train,
]
