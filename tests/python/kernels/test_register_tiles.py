"""Contractions that are written as a broadcast and a reduction."""

import pytest
import torch

from fuzzers import contractions
from harness.checking import check, randn
from harness.planning import GpuSized, schedule
from suites import contractions as suite


def is_tiled(outcome):
    return any("register tiles" in tiling for tiling in outcome.tilings)


@pytest.mark.parametrize("rows", [64, 67])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_distances(rows, is_transposed, engine):
    b = randn(70, 100).T if is_transposed else randn(100, 70)
    assert is_tiled(check(engine, lambda a, b: torch.cdist(a, b, p=1), randn(15 * rows, 70), b))


def test_each_product_rounds_as_in_eager(engine):
    a, b = torch.zeros(256, 64), torch.zeros(64, 128)
    a[:, :2], b[:2] = randn(256, 2), randn(2, 128)
    assert is_tiled(check(engine, lambda a, b: (a[..., None] * b).sum(1), a, b, exact=True))


def test_an_operand_that_is_read_once_gets_no_tiles(engine):
    assert not is_tiled(check(engine, lambda a, b: (a * b).sum(-1), randn(64, 64, 128), randn(128)))


@pytest.mark.parametrize("build", [suite.state_space_chunks_train, suite.gaussian_kernel_train])
def test_large_ones_fit_in_registers(build):
    workload = build(GpuSized("cpu"))
    outcome = schedule(workload.fn, *workload.args)
    assert sum("register tiles" in tiling for tiling in outcome.tilings) >= 3
    assert not any(kernel["spilled_bytes"] for kernel in outcome.kernels)


def test_two_contractions_of_one_operand_get_the_other_transposed():
    def fn(x, weights, keys):
        x = x.mT.unflatten(-1, (24, 64)).float().unflatten(0, (-1, 64))
        return (weights[..., None] * x[:, None]).sum(2), (keys[..., None, :] * x[..., None]).sum(1)

    x = torch.empty(1536, 2048, dtype=torch.bfloat16)
    outcome = schedule(fn, x, torch.empty(32, 64, 64, 24), torch.empty(32, 64, 24, 128))
    sums = [tiling for tiling in outcome.tilings if tiling.startswith(("column", "row"))]
    assert sums
    assert all("register tiles" in tiling for tiling in sums)


@pytest.mark.parametrize("seeds", [range(18, 24), pytest.param(range(200), marks=pytest.mark.long)])
def test_random_programs(seeds, engine):
    tiled = [contractions.check_seed(seed, engine) for seed in seeds]
    assert sum(tiled) >= len(tiled) / 3
