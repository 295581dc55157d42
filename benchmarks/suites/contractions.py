"""Contractions that are written as a broadcast and a reduction, so that no library takes them."""

import torch
from torch import Tensor

from workload import Target, Workload


def state_space_chunks_train(t: Target) -> Workload:
    """The scan of Mamba-2 within chunks, and the states that they hand on."""

    def fn(x: Tensor, b: Tensor, c: Tensor, decay: Tensor) -> tuple[Tensor, Tensor]:
        scores = (c[:, :, None] * b[:, None]).sum(-1)
        weights = scores * (decay[:, :, None] - decay[:, None]).clamp_max(0).exp()
        within = (weights[..., None] * x[:, None]).sum(2)
        states = ((b * decay.exp()[..., None])[..., None, :] * x[..., None]).sum(1)
        return within + (c[..., None, :] * states[:, None]).sum(-1), states

    shape = (t.pick(32, 2), 64, t.pick(24, 8))
    sizes = [(*shape, 64), (*shape, 128), (*shape, 128), shape]
    return Workload(fn, tuple(torch.randn(size, requires_grad=True) for size in sizes), True)


def broadcast_matmul(t: Target) -> Workload:
    side = t.pick(1024, 256)
    a, b = torch.randn(4, side, side), torch.randn(4, side, side)
    return Workload(lambda a, b: (a[..., None] * b[:, None]).sum(2), (a, b), flops=8 * side**3)


def gaussian_kernel_train(t: Target) -> Workload:
    def fn(a: Tensor, b: Tensor) -> Tensor:
        return (-(a[:, None] - b).square().sum(-1) / 100).exp()

    a, b = (torch.randn(t.pick(n, n // 4), 100, requires_grad=True) for n in (3000, 2000))
    return Workload(fn, (a, b), True)


def manhattan_distances(t: Target) -> Workload:
    a, b = (torch.randn(t.pick(n, n // 4), 128) for n in (4096, 2048))
    return Workload(lambda a, b: torch.cdist(a, b, p=1), (a, b))


def shortest_paths_step(t: Target) -> Workload:
    side = t.pick(1500, 375)
    return Workload(lambda d: (d[..., None] + d).amin(1), (torch.rand(side, side),))


def nearest_points(t: Target) -> Workload:
    def fn(a: Tensor, b: Tensor) -> Tensor:
        return (a[:, :, None] - b[:, None]).square().sum(-1).amin(-1)

    a, b = (torch.randn(t.pick(16, 4), t.pick(4096, 2048), 3) for _ in range(2))
    return Workload(fn, (a, b))


def additive_scores_train(t: Target) -> Workload:
    def fn(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return (torch.tanh(q[:, :, None] + k[:, None]) * v).sum(-1)

    shape = (t.pick(32, 4), t.pick(200, 100), 256)
    q, k, v = (torch.randn(size, requires_grad=True) for size in (shape, shape, 256))
    return Workload(fn, (q, k, v), True)


WORKLOADS = [
    state_space_chunks_train,
    broadcast_matmul,
    gaussian_kernel_train,
    manhattan_distances,
    shortest_paths_step,
    nearest_points,
    additive_scores_train,
]
