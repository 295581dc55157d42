"""Programs at sizes that reach the tilings which the tests' small programs do not."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def bf16(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.bfloat16)


def f32(*shape: int) -> Tensor:
    return torch.empty(shape)


def ids(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.int64)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def layer_norm(rows: int, width: int) -> tuple[Any, ...]:
    args = (x.requires_grad_() for x in (bf16(rows, width), bf16(width), bf16(width)))
    return lambda x, w, b: F.layer_norm(x, x.shape[-1:], w, b), *args


def table_gradient(rows: int, terms: int, width: int) -> tuple[Any, ...]:
    def fn(gradient: Tensor, at: Tensor) -> Tensor:
        return torch.ops.aten.embedding_dense_backward(gradient, at, rows, -1, False)

    return fn, f32(terms, width), ids(terms)


def rows_and_columns(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    return x - (x * y).amax(1, keepdim=True), x.sum(0), (x * y).sum(0)


# Each gives a function and its inputs.
PROGRAMS: dict[str, Callable[[], tuple[Any, ...]]] = {
    "pointwise": lambda: (lambda x, b: (x + b).tanh(), f32(16384, 4096), f32(4096)),
    "pointwise_odd_rows": lambda: (torch.mul, bf16(9000, 1001), bf16(9000, 1)),
    "pointwise_strips": lambda: (torch.add, f32(8, 1 << 25), f32(1 << 25)),
    "pointwise_64_bit_indices": lambda: (torch.relu, bf16(3, 1 << 30)),
    "transpose": lambda: (lambda a, b: a + b.mT, bf16(4096, 8192), bf16(8192, 4096)),
    "transpose_odd": lambda: (lambda a, b: a + b.mT, f32(3, 1067, 2131), f32(3, 2131, 1067)),
    "rows_tiny": lambda: (softmax, f32(1 << 20, 12)),
    "rows_odd": lambda: (softmax, bf16(8192, 1237)),
    "rows_in_cache": lambda: (softmax, f32(4096, 4099)),
    "rows_in_clusters": lambda: (softmax, bf16(512, 65536)),
    "rows_odd_in_clusters": lambda: (softmax, bf16(512, 50257)),
    "rows_too_long_to_hold": lambda: (softmax, f32(256, 1 << 21)),
    "rows_over_two_axes": lambda: (lambda x: x - x.mean((0, 2), True), f32(64, 256, 3136)),
    "norm_of_short_rows": lambda: layer_norm(1 << 20, 63),
    "norm_of_middling_rows": lambda: layer_norm(65536, 1023),
    "norm_of_long_rows": lambda: layer_norm(4096, 16384),
    "rows_and_columns": lambda: (rows_and_columns, f32(32768, 1024), f32(32768, 1024)),
    "rows_and_columns_in_clusters": lambda: (rows_and_columns, f32(1500, 17001), f32(1500, 17001)),
    "split_row": lambda: (lambda x: (x.sum(), x.argmax(), x.var()), f32(50_000_003)),
    "split_columns": lambda: (lambda x: (x.float().var(0), x.max(0)), bf16(600_001, 136)),
    "columns_of_a_middle_axis": lambda: (lambda x: x.softmax(1), f32(600, 50, 1024)),
    "scan_of_rows": lambda: (lambda x: x.cumsum(1), f32(8192, 4096)),
    "scan_chained": lambda: (lambda x: x.cumsum(1), f32(2, 28_000_001)),
    "scan_of_columns_chained": lambda: (lambda x: x.cumsum(1), f32(2, 90_001, 72)),
    "scatter_ordered": lambda: (
        lambda x, at, y: x.index_put((at,), y, True),
        *(f32(4000, 300), ids(100_000), f32(100_000, 300)),
    ),
    "keyed_sum": lambda: table_gradient(50257, 16384, 768),
    "keyed_sum_odd_rows": lambda: table_gradient(60000, 401, 63),
    "tally": lambda: table_gradient(37, 600_001, 12),
    "tally_in_strips": lambda: table_gradient(4000, 60_001, 17),
    "concatenation": lambda: (
        lambda a, b: torch.cat([a.exp(), b], 1),
        f32(8192, 1000),
        f32(8192, 24),
    ),
    "matvec": lambda: (lambda x, w: F.linear(x, w).relu(), bf16(1, 4096), bf16(14336, 4096)),
    "attention": lambda: (
        lambda q, k, v: (q @ k.mT * 0.125).softmax(-1) @ v,
        *(bf16(4, 16, 2048, 64) for _ in range(3)),
    ),
}
