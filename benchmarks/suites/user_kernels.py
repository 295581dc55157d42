"""Users' Triton kernels with cheap neighbours, on tensors of 256 MiB. GPU only."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from workload import Target, Workload

ROWS, WIDTH = 32768, 4096
BLOCK = 1024


@triton.jit  # type: ignore[untyped-decorator]
def blend_kernel(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = at < count
    tl.store(out + at, 0.25 * tl.load(a + at, mask=live) + tl.load(b + at, mask=live), mask=live)


@triton.jit  # type: ignore[untyped-decorator]
def normalise_kernel(x: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr) -> None:
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + at).to(tl.float32)
    tl.store(out + at, row * tl.rsqrt(tl.sum(row * row) / WIDTH + 1e-6))


def blend(a: Tensor, b: Tensor) -> Tensor:
    out = torch.empty_like(a)
    blend_kernel[(triton.cdiv(a.numel(), BLOCK),)](a, b, out, a.numel(), BLOCK=BLOCK)
    return out


def normalise(x: Tensor) -> Tensor:
    out = torch.empty_like(x)
    normalise_kernel[(x.shape[0],)](x, out, WIDTH=x.shape[1], num_warps=8)
    return out


def relu_epilogue(t: Target) -> Workload:
    a, b = t.randn(ROWS, WIDTH), t.randn(ROWS, WIDTH)
    return Workload(lambda a, b: blend(a, b).relu(), (a, b), floor_bytes=3 * a.nbytes)


def bias_gelu_epilogue(t: Target) -> Workload:
    def fn(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
        return F.gelu(blend(a, b) + bias)

    a, b = t.randn(ROWS, WIDTH), t.randn(ROWS, WIDTH)
    return Workload(fn, (a, b, t.randn(WIDTH)), floor_bytes=3 * a.nbytes)


def norm_between_neighbours(t: Target) -> Workload:
    def fn(x: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
        return normalise(x + residual) * weight

    x, residual = t.randn(ROWS, WIDTH), t.randn(ROWS, WIDTH)
    return Workload(fn, (x, residual, t.randn(WIDTH)), floor_bytes=3 * x.nbytes)


WORKLOADS = [relu_epilogue, bias_gelu_epilogue, norm_between_neighbours]
