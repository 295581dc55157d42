"""What CPU kernels do only when their data is larger than the cache."""

import pytest
import torch

from checking import check, ints, randn

ENGINES = ["cpu", "cpu-avx2", "cpu-128"]


def assert_tiling(outcome, words):
    assert any(words in tiling for tiling in outcome.tilings), outcome.tilings


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("dtype", "width"), [(torch.float32, 4099), (torch.bfloat16, 8192)])
def test_large_results_are_streamed_out(dtype, width, engine):
    x, w = ints(-4, 5, 2100, width).to(dtype), ints(-4, 5, width).to(dtype)
    outcome = check(engine, lambda x, w: (x - x.amax(1, True)) * w, x, w, exact=True)
    assert_tiling(outcome, "prefetched")
    if engine == "cpu" and torch.get_num_threads() <= 16:
        assert_tiling(outcome, "streamed out")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_long_row_keeps_its_exponentials(engine):
    x = randn(3, 300_001) * 30
    x[1, 5], x[2, ::2] = torch.nan, -torch.inf
    assert_tiling(check(engine, lambda x: x.softmax(1), x), "kept in the cache")


@pytest.mark.parametrize("engine", ENGINES)
def test_chains_of_accumulators_find_the_first_of_equals(engine):
    x = ints(0, 3, 5, 1237).float()
    x[0, 700] = x[0, 901] = torch.nan
    check(engine, lambda x: (x.argmax(1), x.argmin(1), x.sum(1)), x, exact=True)
