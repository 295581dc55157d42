"""Programs for the operators of single layers. They join those of operator_programs.py."""

import torch
import torch.nn.functional as F
from torch import nn

from harness.checking import ints, param, randn

aten = torch.ops.aten
LAYER_PROGRAMS = {}


def program(build):
    LAYER_PROGRAMS[build.__name__] = build
    return build


def with_ties(*shape):
    x = ints(-3, 4, *shape).float()
    x.view(-1)[::41] = torch.nan
    x.view(-1)[5::37] = -torch.inf
    return x.requires_grad_()


@program
def wide_max_pools():
    def fn(x, volume):
        return (
            F.max_pool2d(x, (5, 7), 1, (2, 3), return_indices=True),
            F.max_pool2d(x, (6, 5), (2, 1), 1, (1, 2), ceil_mode=True, return_indices=True),
            F.adaptive_max_pool2d(x, (2, 3), return_indices=True),
            F.max_pool3d(volume, 3, 1, 1, return_indices=True),
        )

    return fn, with_ties(1, 2, 13, 22), with_ties(1, 1, 4, 5, 6)


@program
def wide_average_pools():
    def fn(x):
        return (
            F.avg_pool2d(x, 7, 2, 3, ceil_mode=True, count_include_pad=False),
            F.avg_pool2d(x, (2, 31), 1),
            F.adaptive_avg_pool2d(x, (3, 4)),
            F.adaptive_avg_pool2d(x, (20, 5)),
        )

    return fn, param(1, 2, 17, 37)


@program
def wide_and_negative_edges():
    def fn(x):
        pads = [(12, 0, 1, 10), (-2, 11, 3, -1)]
        return [F.pad(x, pad, mode) for pad in pads for mode in ("replicate", "reflect")]

    return fn, param(1, 2, 11, 35)


@program
def grids_over_many_channels():
    def fn(x, theta):
        grids = [F.affine_grid(theta, (2, 9, 4, 5), corners) for corners in (False, True)]
        return [F.grid_sample(x, grid, align_corners=False) for grid in grids]

    return fn, param(2, 9, 6, 7), param(2, 2, 3)


@program
def gamma_and_inverse_error_functions():
    def fn(x, edges, fractions):
        return (
            x.digamma(),
            x.lgamma(),
            edges.digamma(),
            edges.abs().polygamma(1),
            fractions.erfinv(),
        )

    x = torch.linspace(-3.75, 20.25, 49).requires_grad_()
    edges = torch.tensor([0.0, -0.0, -1, -7, 1e-20, 1e30, torch.inf, -torch.inf, torch.nan])
    return (
        fn,
        x,
        edges,
        torch.cat([torch.linspace(-1, 1, 41), torch.tensor([0.9999999, 1e-30, 1.5])]),
    )


@program
def weight_norms():
    def fn(v, rows, columns):
        return torch._weight_norm(v, rows, 0), torch._weight_norm(v, columns, 2)

    return fn, param(6, 5, 20), param(6, 1, 1), param(1, 1, 20)


@program
def fake_quantisation():
    def fn(x, scales, points):
        return (
            torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 7),
            torch.fake_quantize_per_tensor_affine(x, scales[0], points[0], 0, 15),
            torch.fake_quantize_per_channel_affine(x, scales, points, 0, 0, 15),
        )

    return fn, param(4, 50), torch.rand(4) / 4 + 0.05, ints(0, 15, 4, dtype=torch.int32)


@program
def sorts():
    def fn(x, small):
        return (
            x.sort(stable=True),
            x.sort(dim=0, descending=True, stable=True),
            small.sort(descending=True, stable=True),
            (-x.detach().half()).argsort(stable=True),
        )

    return fn, with_ties(5, 29), ints(-128, 128, 3, 20, dtype=torch.int8)


@program
def largest_and_smallest():
    def fn(x):
        return x.topk(3), x.topk(2, 0, largest=False), x[:, :30].topk(20), x.softmax(-1).topk(1)

    return fn, param(6, 70)


@program
def hot_rows():
    def fn(base, rows, x):
        wide = x[:, None].expand(-1, 3)
        return (
            base.index_add(0, rows, wide, alpha=2),
            base[:, 0].scatter_add(0, rows, x),
            x.detach().histc(4, -1, 2),
        )

    return fn, param(5, 3), ints(0, 5, 1301), param(1301)


@program
def scatters_within_rows():
    def fn(x, columns, y):
        return x.gather(1, columns), x.scatter_add(1, columns, y), x.scatter_add(0, columns % 6, y)

    return fn, param(6, 40), ints(0, 40, 6, 35), param(6, 35)


@program
def masked_indexing():
    def fn(x, mask, rows):
        return aten._unsafe_masked_index(x, mask, [None, rows], 2.5)

    return fn, param(3, 9), ints(0, 2, 3, 20).bool(), ints(-12, 12, 20)


@program
def bags_of_one_length():
    def fn(table, rows, weights):
        return (
            F.embedding_bag(rows, table, mode="mean"),
            F.embedding_bag(rows, table, mode="mean", padding_idx=3),
            F.embedding_bag(rows[:, :4], table, mode="sum", per_sample_weights=weights),
            F.embedding_bag(rows[:9], table, mode="max"),
        )

    return fn, param(30, 8), ints(0, 30, 400, 11), randn(400, 4)


@program
def triangle_positions():
    def fn(x):
        ways = [
            (f, offset) for f in (torch.tril_indices, torch.triu_indices) for offset in (-2, 0, 3)
        ]
        return [x[tuple(f(*x.shape, offset, device=x.device))] for f, offset in ways]

    return fn, randn(7, 5)


@program
def tiny_matrices():
    return lambda a, b: (a @ b, a.mT @ a), param(300, 3, 3), param(300, 3, 2)


@program
def hidden_matmuls():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.bilinear = nn.Bilinear(4, 4, 3)

        def forward(self, a, b):
            return self.bilinear(a, b), torch.cdist(a, b + 3)

    return Model(), param(30, 4), param(30, 4)


@program
def complex_rotation():
    def fn(x, angles):
        turns = torch.polar(torch.ones_like(angles), angles)
        turned = torch.view_as_complex((x * 2).view(3, 5, -1, 2)) * turns.view(1, 5, -1)
        return torch.view_as_real(turned).flatten(2) + x

    return fn, param(3, 5, 16), randn(5, 8)


@program
def complex_arithmetic():
    def fn(a, b, x):
        joined = torch.cat([a.t() * b.t(), -b.conj().t()]).flip(0)
        return a * b.conj() + x, torch.sub(x, a, alpha=1 - 2j), joined, (a * x).sum(0)

    a, b = (torch.randn(4, 9, dtype=torch.complex64, requires_grad=True) for _ in range(2))
    return fn, a, b, param(4, 9)


@program
def complex_results_are_changed_in_place():
    def fn(x, y):
        z = torch.complex(x, y) * 2j
        real = torch.view_as_real(z)
        z.mul_(3)
        return z, real + 1

    return fn, randn(4, 6), randn(4, 6)


@program
def filled_slices():
    def fn(x, many, few):
        return (
            x.index_fill(1, many, -2.5),
            x.index_fill(1, few, x[0, 0].detach()),
            x.index_fill(0, few, 1),
        )

    return fn, param(5, 70), ints(-70, 70, 30), ints(0, 5, 2)


@program
def copies_of_views():
    def fn(x):
        diagonals = [torch.diagonal_copy(x, offset, 2, 0) for offset in (-1, 0, 2)]
        return diagonals, x.narrow_copy(1, 1, 2), torch.unbind_copy(x, 1)

    return fn, randn(5, 3, 4)
