"""Layers whose cost is in matmuls, where what lies around the matmul decides the time."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from workload import Target, Workload


def head_and_loss_train(t: Target) -> Workload:
    rows, width, vocab = t.rows(8192), t.pick(2048, 64), t.pick(128256, 4000)

    def fn(x: Tensor, w: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(F.linear(x, w).float(), y)

    args = (t.randn(rows, width, grad=True), t.weight(vocab, width, grad=True), t.ids(vocab, rows))
    return Workload(fn, args, True, flops=6 * rows * width * vocab)


def token_log_probs_train(t: Target) -> Workload:
    """Preference and policy training give each row's gradient a weight of its own."""

    def fn(x: Tensor, w: Tensor, y: Tensor) -> Tensor:
        logits = 30 * torch.tanh(F.linear(x, w).float() / 30)
        return logits.log_softmax(-1).gather(-1, y[:, None])

    rows, width, vocab = t.rows(4096), t.pick(896, 64), t.pick(151936, 4000)
    args = (t.randn(rows, width, grad=True), t.weight(vocab, width, grad=True), t.ids(vocab, rows))
    return Workload(fn, args, True, flops=6 * rows * width * vocab)


def fp8_matmul(a: Tensor, b: Tensor) -> Tensor:
    """a @ b.T, each scaled row by row."""

    def quantised(x: Tensor) -> tuple[Tensor, Tensor]:
        scale = x.abs().amax(-1, keepdim=True).float().clamp_min(1e-12) / 448
        return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).contiguous(), scale

    (a8, a_scale), (b8, b_scale) = quantised(a), quantised(b)
    return torch._scaled_mm(a8, b8.t(), a_scale, b_scale.t(), out_dtype=a.dtype)


class Fp8Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor) -> Tensor:
        ctx.save_for_backward(x, w)
        return fp8_matmul(x, w)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, w = ctx.saved_tensors
        return fp8_matmul(grad, w.t()), fp8_matmul(grad.t(), x.t())


def fp8_mlp_train(t: Target) -> Workload:
    def fn(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
        h = F.rms_norm(x, x.shape[-1:])
        return x + Fp8Linear.apply(F.silu(Fp8Linear.apply(h, gate)) * Fp8Linear.apply(h, up), down)

    rows, width, hidden = t.rows(8192), t.pick(2048, 64), t.pick(8192, 128)
    weights = (
        t.weight(hidden, width, grad=True),
        t.weight(hidden, width, grad=True),
        t.weight(width, hidden, grad=True),
    )
    return Workload(
        fn, (t.randn(rows, width, grad=True), *weights), True, flops=18 * rows * width * hidden
    )


def experts_train(t: Target) -> Workload:
    def fn(x: Tensor, scores: Tensor, up: Tensor, down: Tensor) -> Tensor:
        shares, chosen = scores.float().softmax(-1).topk(8)
        experts, order = chosen.flatten().sort(stable=True)
        ends = (experts[:, None] <= torch.arange(len(up), device=x.device)).sum(0).int()
        gate, h = torch._grouped_mm(x[order // 8], up.mT, ends).chunk(2, -1)
        y = torch._grouped_mm(F.silu(gate) * h, down.mT, ends)
        return (y[order.argsort()].unflatten(0, (-1, 8)) * shares[..., None].to(y.dtype)).sum(1)

    rows, width, hidden, count = t.rows(8192), t.pick(2048, 64), t.pick(768, 32), 64
    scores = torch.randn(rows, count, requires_grad=True)
    weights = (
        t.weight(count, 2 * hidden, width, grad=True),
        t.weight(count, width, hidden, grad=True),
    )
    args = (t.randn(rows, width, grad=True), scores, *weights)
    return Workload(fn, args, True, flops=18 * 8 * rows * width * hidden)


def nucleus_filter(t: Target) -> Workload:
    def fn(logits: Tensor) -> Tensor:
        ranked, order = (logits / 0.7).softmax(-1).sort(descending=True, stable=True)
        beyond = ranked.cumsum(-1) - ranked > 0.9
        return torch.zeros_like(ranked).scatter(-1, order, ranked.masked_fill(beyond, 0))

    return Workload(fn, (3 * torch.randn(t.pick(32, 2), 128256),))


def nearest_neighbours(t: Target) -> Workload:
    def fn(q: Tensor, keys: Tensor) -> Tensor:
        return (F.normalize(q, dim=-1) @ keys.t()).topk(10).values

    q, keys = t.randn(t.rows(2048), 128), t.randn(t.rows(500000), 128)
    return Workload(fn, (q, keys), flops=2 * q.numel() * len(keys))


def inverted_bottleneck_train(t: Target) -> Workload:
    def conv(source: int, width: int, size: int, groups: int) -> list[torch.nn.Module]:
        layer = torch.nn.Conv2d(source, width, size, padding=size // 2, groups=groups, bias=False)
        return [layer, torch.nn.BatchNorm2d(width), torch.nn.SiLU()]

    net = torch.nn.Sequential(*conv(40, 240, 1, 1), *conv(240, 240, 5, 240), *conv(240, 40, 1, 1))
    images = t.randn(t.rows(256), 28, 28, 40).permute(0, 3, 1, 2).requires_grad_()
    return Workload(t.place(net).to(memory_format=torch.channels_last), (images,), True)  # type: ignore[call-overload]


WORKLOADS = [
    head_and_loss_train,
    token_log_probs_train,
    fp8_mlp_train,
    experts_train,
    nucleus_filter,
    nearest_neighbours,
    inverted_bottleneck_train,
]
