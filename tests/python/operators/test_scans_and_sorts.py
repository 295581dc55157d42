"""Running products and logarithms, and the sorting of rows that fit a block."""

import pytest
import torch

from harness.checking import check, ints, param, randn
from harness.marks import GPU_ENGINES
from harness.planning import schedule


@pytest.mark.parametrize("dim", [0, 1])
def test_the_gradient_of_a_running_product_with_zeros(dim, engine):
    x = 1 + randn(70, 90) / 9
    x[::3, 5] = x[::6, 40] = x[1, 0] = x[2, -1] = 0
    outcome = check(engine, lambda x: x.cumprod(dim), x.requires_grad_())
    assert len(outcome.kernels) <= 6


@pytest.mark.parametrize("shape", [(3, 5000), (700, 40)], ids=str)
def test_a_running_logarithm_of_sums(shape, engine):
    x = randn(*shape) * 5
    x[0, :3], x[1, 7:9], x[2, 30] = -torch.inf, torch.inf, torch.nan
    check(engine, lambda x: x.logcumsumexp(1), x)
    check(engine, lambda x: x.logcumsumexp(0), param(*shape))


@pytest.mark.parametrize("engine", GPU_ENGINES)
@pytest.mark.parametrize("length", [5, 8, 50, 128, 257, 1000, 4096])
def test_a_block_sorts_its_rows(length, engine):
    x = (randn(7, length) * 9).round()
    x[0, 1], x[1, :3], x[2, 2] = torch.nan, torch.inf, -0.0

    def fn(x, whole):
        return x.sort(stable=True), whole.sort(stable=True, descending=True)

    check(engine, fn, x.requires_grad_(), ints(-9, 9, 3, length, dtype=torch.int32), exact=True)


@pytest.mark.parametrize("descending", [False, True])
def test_short_rows_of_64_bit_types(descending, engine):
    x = (randn(7, 30) * 3).round().double()
    x[0, 1], x[1, :3], x[2, 2], x[3] = torch.nan, torch.inf, -0.0, x[3] + 1e-12 * randn(30)
    whole = ints(-3, 3, 30, 4) << 61

    def fn(x, whole):
        return [
            each.sort(dim=dim, stable=True, descending=descending)
            for each, dim in ((x, 1), (whole, 0))
        ]

    assert not check(engine, fn, x, whole, exact=True).fallbacks


def test_a_sort_fuses_with_its_row():
    def fn(x):
        return x.softmax(-1).sort(descending=True).indices

    assert len(schedule(fn, torch.empty(4096, 1024)).kernels) == 1
    check("hosted-cuda", lambda x: x.softmax(-1).topk(40).values.cumsum(-1), param(9, 300))
