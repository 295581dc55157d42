"""Generated grouped matmuls: groups of rows, and groups along K."""

import math

import pytest
import torch
import torch.nn.functional as F

from fuzzers import groups
from harness import engines
from harness.checking import check
from harness.marks import needs_gpu
from harness.planning import GpuSized, schedule
from programs.matmul_programs import quarters
from suites import heavy_layers

GENERATED = {"generate_products": True}
GPUS = ["hosted-sm80", "hosted-sm90", pytest.param("cuda", marks=needs_gpu, id="gpu")]


def offsets(*ends):
    return torch.tensor(ends, dtype=torch.int32)


def kinds_in(outcome):
    return sorted(word for t in outcome.tilings for word in t.split(", ") if "groups" in word)


def experts(x, up, down, ends):
    gate, hidden = torch._grouped_mm(x, up.mT, ends).chunk(2, -1)
    return torch._grouped_mm(F.silu(gate) * hidden, down.mT, ends)


@pytest.mark.parametrize("engine", GPUS)
def test_experts_and_their_gradients(engine):
    leaves = [
        t.requires_grad_()
        for t in (quarters(300, 64), quarters(4, 128, 64) / 8, quarters(4, 64, 64))
    ]
    more = [(*leaves, offsets(0, 0, 300, 300))]
    outcome = check(engine, experts, *leaves, offsets(3, 3, 170, 300), more=more, options=GENERATED)
    assert kinds_in(outcome) == ["groups along K"] * 2 + ["groups of rows"] * 4


@pytest.mark.parametrize("engine", GPUS)
def test_infinities_stay_in_their_group(engine):
    x, y, w = quarters(200, 64), quarters(200, 128), quarters(4, 64, 128)
    x[37], y[38], w[2] = math.inf, math.nan, math.nan

    def fn(x, y, w, ends):
        return torch._grouped_mm(x, w, ends), torch._grouped_mm(x.T, y, ends)

    outcome = check(engine, fn, x, y, w, offsets(37, 39, 39, 200), exact=True, options=GENERATED)
    assert len(kinds_in(outcome)) == 2


@pytest.mark.parametrize("engine", GPUS)
def test_rows_behind_the_last_group(engine):
    def fn(x, w, ends):
        is_used = torch.arange(len(x), device=x.device)[:, None] < ends[-1]
        y = torch._grouped_mm(x, w, ends)
        return torch.where(is_used, y, 7), torch._grouped_mm(x.T, y, ends)

    x, w = quarters(264, 64).sign(), quarters(3, 64, 64).sign()
    more = [(x, w, offsets(0, 0, 0))]
    assert kinds_in(
        check(engine, fn, x, w, offsets(5, 70, 71), more=more, exact=True, options=GENERATED)
    )


@pytest.mark.parametrize("engine", GPUS)
def test_a_number_of_rows_that_changes(engine):
    def operands(rows):
        return quarters(rows, 64), up, down, offsets(1, rows // 2, rows)

    up, down = quarters(3, 128, 64) / 8, quarters(3, 64, 64)
    more = [operands(rows) for rows in (77, 2, 301)]
    assert len(kinds_in(check(engine, experts, *operands(130), more=more, options=GENERATED))) >= 4


@pytest.mark.parametrize("engine", GPUS[:2])
@pytest.mark.parametrize("ends", [(-3, 8, 16), (9, 8, 16)])
def test_offsets_that_decrease_are_an_error(engine, ends):
    compiled = torch.compile(
        lambda *given: torch._grouped_mm(*given), backend=engines.backend(engine), options=GENERATED
    )
    with pytest.raises(RuntimeError, match="offsets of a grouped matmul must not decrease"):
        compiled(quarters(16, 64), quarters(3, 64, 64), offsets(*ends))


@pytest.mark.parametrize("target", ["h100", pytest.param("a100", marks=pytest.mark.long)])
def test_large_experts_take_their_gate_as_an_epilogue(target):
    workload = heavy_layers.experts_train(GpuSized("cpu"))
    outcome = schedule(workload.fn, *workload.args, target=target)
    gated = [k for k in outcome.kernels if "silu" in k["name"]]
    assert len(gated) == 2
    assert all("groups of rows" in kernel["tiling"] for kernel in gated)
    assert target == "a100" or not any(kernel["spilled_bytes"] for kernel in gated)


@pytest.mark.parametrize("engine", GPUS)
@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 200), marks=pytest.mark.long)])
def test_random_programs(seeds, engine):
    assert all([groups.check_seed(seed, engine) for seed in seeds])
