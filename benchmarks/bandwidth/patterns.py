"""Memory-bound patterns, and the shapes at which they are measured."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from workload import Workload

# Every power of four, and an odd neighbour on alternate sides.
WIDTHS = sorted(w for n in range(1, 10) for w in (4**n, 4**n + (-1) ** n))
MANY_ROWS_BYTES = 256 << 20
FEW_ROWS = 16
# Narrower than this, a few rows take one launch's time whatever the kernel does.
NARROWEST_FOR_FEW_ROWS = 1000
MIDDLE = 16
TABLE_ROWS = 4096


@dataclass(frozen=True)
class Point:
    pattern: str
    train: bool
    dtype: str
    rows: int
    width: int

    def randn(self, *shape: int) -> Tensor:
        return torch.randn(shape, dtype=getattr(torch, self.dtype), requires_grad=self.train)

    def matrix(self) -> Tensor:
        return self.randn(self.rows, self.width)

    def workload(
        self, fn: Callable[..., Tensor], args: tuple[Tensor, ...], forward: int, backward: int
    ) -> Workload:
        """`forward` and `backward` are the fewest bytes that each must move."""
        return Workload(fn, args, self.train, forward + backward * self.train)


def layer_norm(p: Point) -> Workload:
    def fn(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return F.layer_norm(x, w.shape, w, b)

    x, w, b = p.matrix(), p.randn(p.width), p.randn(p.width)
    return p.workload(fn, (x, w, b), 2 * x.nbytes + 2 * w.nbytes, 3 * x.nbytes + 3 * w.nbytes)


def softmax(p: Point) -> Workload:
    x = p.matrix()
    return p.workload(lambda x: x.softmax(-1), (x,), 2 * x.nbytes, 3 * x.nbytes)


def cross_entropy(p: Point) -> Workload:
    def fn(x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(x.float(), y)

    x, y = p.matrix(), torch.randint(p.width, (p.rows,))
    return p.workload(fn, (x, y), x.nbytes + y.nbytes, 2 * x.nbytes + y.nbytes)


def column_squares(p: Point) -> Workload:
    x = p.matrix()
    result = x.nbytes // p.rows
    return p.workload(lambda x: x.square().sum(0), (x,), x.nbytes + result, 2 * x.nbytes + result)


def middle_squares(p: Point) -> Workload:
    x = p.randn(p.rows // MIDDLE, MIDDLE, p.width)
    result = x.nbytes // MIDDLE
    return p.workload(lambda x: x.square().sum(1), (x,), x.nbytes + result, 2 * x.nbytes + result)


def broadcast(p: Point) -> Workload:
    x, scale, shift = p.matrix(), p.randn(p.rows, 1), p.randn(p.width)
    forward = 2 * x.nbytes + scale.nbytes + shift.nbytes
    backward = 3 * x.nbytes + 2 * scale.nbytes + shift.nbytes
    return p.workload(
        lambda x, scale, shift: x * scale + shift, (x, scale, shift), forward, backward
    )


def gather(p: Point) -> Workload:
    table = p.randn(min(TABLE_ROWS, p.rows), p.width)
    ids = torch.randperm(p.rows) % len(table)
    moved = table.nbytes // len(table) * p.rows + table.nbytes + ids.nbytes
    return p.workload(lambda table, ids: F.embedding(ids, table), (table, ids), moved, moved)


def shifted(p: Point) -> Workload:
    x = p.matrix()
    moved = x.nbytes + x[:, 1:].nbytes
    return p.workload(lambda x: x[:, 1:] - x[:, :-1], (x,), moved, moved)


PATTERNS = {
    build.__name__: build
    for build in (
        layer_norm,
        softmax,
        cross_entropy,
        column_squares,
        middle_squares,
        broadcast,
        gather,
        shifted,
    )
}


def row_counts(width: int, dtype: str) -> list[int]:
    many = MANY_ROWS_BYTES // (width * getattr(torch, dtype).itemsize)
    return [many] + [FEW_ROWS] * (width >= NARROWEST_FOR_FEW_ROWS)


POINTS = [
    Point(pattern, train, dtype, rows, width)
    for pattern, train, dtype, width in product(
        PATTERNS, (False, True), ("bfloat16", "float32"), WIDTHS
    )
    for rows in row_counts(width, dtype)
]
