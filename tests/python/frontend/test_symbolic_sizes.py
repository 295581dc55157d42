"""One graph serves every size."""

import math
import random

import pytest
import torch
import torch.nn.functional as F

from harness.checking import check, ints, param, randn

SHAPES = [(5, 64), (3, 1001), (40, 8), (2, 4096), (17, 6)]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: F.layer_norm(x, x.shape[-1:]).softmax(1),
        lambda x: (x.sum(0), x.var(), x.t().contiguous()),
        lambda x: torch.cat([x, x.flip(1)], 1).reshape(-1)[1::2] * x.shape[0],
        lambda x: F.pad(x, (1, 2)).cumsum(1) / math.sqrt(x.shape[1]),
    ],
)
def test_changing_sizes(fn, engine):
    first, *more = [(param(*shape),) for shape in SHAPES]
    outcome = check(engine, fn, *first, more=more, dynamic=True)
    assert [graph["kind"] for graph in outcome.graphs] == ["forward", "backward"]


def test_symbolic_rows_still_fuse_and_stay_in_registers():
    def fn(tokens, table):
        x = F.embedding(tokens, table).flatten(0, 1)
        return F.rms_norm(x + 1, x.shape[-1:])

    outcome = check("hosted-cuda", fn, ints(0, 9, 3, 7), randn(9, 256), dynamic=True)
    assert len(outcome.tilings) == 1
    assert "4 lanes" in outcome.tilings[0]
    assert "in registers" in outcome.tilings[0]


def test_nested_divisions_stay_short(engine):
    def fn(x, left, right):
        return F.pad(x, (left, right, right, left), mode="circular")

    outcome = check(engine, fn, randn(2, 3, 7, 9), 2, 3, dynamic=True)
    assert sum(len(kernel["code"]) for kernel in outcome.kernels) < 200_000


def test_general_kernels_serve_ever_new_sizes(engine):
    def fn(x, m):
        return (x.permute(0, 2, 1).sin().sum(2) + m).softmax(1), x.flip(1) * m[:, None]

    pick = random.Random(0)
    shapes = [[pick.choice((2, 3, 8, 17, 32, 64, 130)) for _ in range(3)] for _ in range(14)]
    first, *more = [(randn(b, h, w), randn(b, w)) for b, h, w in [(5, 6, 7), *shapes]]
    check(engine, fn, *first, more=more + more[-2:] * 3, dynamic=True)
