"""Each tiling, at shapes that reach its edges, and the choice of it for an H100."""

import pytest
import torch
import torch.nn.functional as F

import fusewire
from harness import engines
from harness.checking import Outcome, check, ints, observe, param, randn

BF16 = torch.bfloat16


def softmax(x):
    return x.softmax(-1)


def column_statistics(x):
    return torch.var_mean(x.float(), 0), x.max(0), x.sum(0)


def transposed_sum(a, b):
    return (a + b.transpose(-1, -2)).relu()


def rotary(x, cos):
    x = F.rms_norm(x, (64,))
    low, high = x.chunk(2, -1)
    return (x * cos + torch.cat((-high, low), -1) * cos).transpose(0, 1).contiguous()


# The function, its inputs, and words of the one tiling that an H100 must get for it.
SHAPES = {
    "wide_pointwise": (
        lambda x, b: (x + b).tanh(),
        lambda: (randn(33, 264, dtype=BF16), randn(264, dtype=BF16)),
        "pointwise, 8 lanes",
    ),
    "odd_length": (lambda x: x.exp() > 1, lambda: (randn(4099),), "pointwise, 4 lanes"),
    "odd_rows": (
        lambda x, b: x * b,
        lambda: (randn(9, 1001, dtype=BF16), randn(9, 1, dtype=BF16)),
        "shifted",
    ),
    "tiny_rows": (softmax, lambda: (randn(300, 12),), "x 4 threads, in registers"),
    "rows_in_registers": (softmax, lambda: (randn(7, 4096, dtype=BF16),), "in registers"),
    "odd_rows_in_registers": (
        softmax,
        lambda: (randn(5, 1237, dtype=BF16),),
        "in registers, shifted",
    ),
    "rows_over_two_axes": (
        lambda x: x - x.mean((0, 2), keepdim=True),
        lambda: (randn(5, 40, 36),),
        "row, 4 lanes",
    ),
    "rotary": (
        rotary,
        lambda: (randn(10, 6, 64, dtype=BF16), randn(10, 1, 64, dtype=BF16)),
        "row, 8 lanes",
    ),
    "split_row": (lambda x: (x.sum(), x.argmax(), x.var()), lambda: (randn(1_000_003),), "parts"),
    "split_columns": (column_statistics, lambda: (randn(6001, 136, dtype=BF16),), "parts"),
    "few_rows_of_columns": (column_statistics, lambda: (randn(37, 1001),), "column, 4 lanes"),
    "middle_axis": (lambda x: x.softmax(1), lambda: (randn(6, 50, 64),), "column"),
    "transposed": (
        transposed_sum,
        lambda: (randn(136, 200, dtype=BF16), randn(200, 136, dtype=BF16)),
        "transpose, 8 lanes",
    ),
    "odd_transposed": (
        transposed_sum,
        lambda: (randn(3, 67, 131), randn(3, 131, 67)),
        "transpose, 1 lanes",
    ),
    "long_scan": (lambda x: x.abs().cumsum(1) * 0.5, lambda: (randn(3, 20_004),), "row"),
    "column_scan": (lambda x: x.abs().cumsum(0), lambda: (randn(70, 260),), "column"),
    "ordered_scatter": (
        lambda x, i, y: x.index_put((i,), y, True),
        lambda: (randn(40, 300), ints(0, 40, 1000), randn(1000, 300)),
        "scatter",
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_values(name, engine):
    fn, build, words = SHAPES[name]
    tilings = check(engine, fn, *build()).tilings
    if engine == "hosted-cuda":
        assert words in tilings[-1]
        assert len(tilings) == (2 if name == "ordered_scatter" else 1)  # That one copies first.


@pytest.mark.parametrize("engine", ["cpu-avx2", "cpu-128"])
@pytest.mark.parametrize("name", SHAPES)
def test_narrower_cpu_vectors(name, engine):
    if engine == "cpu-avx2" and not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("needs AVX2")
    fn, build, _ = SHAPES[name]
    check(engine, fn, *build())


@pytest.mark.parametrize("engine", ["h100", "a100"])
@pytest.mark.parametrize("name", SHAPES)
def test_nothing_spills(name, engine):
    fn, build, _ = SHAPES[name]
    with fusewire.explain() as report:
        observe(torch.compile(fn, backend=engines.compiling_for(engine)), build(), "cpu")
    for kernel in Outcome(report.to_dict()["graphs"]).kernels:
        assert kernel["registers"] > 0
        assert kernel["spilled_bytes"] == 0


def test_rows_too_long_for_registers(engine):
    x = randn(2, 70_001)
    x[1, :40_000] = -torch.inf
    check(engine, lambda x: (x.softmax(1), x.log_softmax(1)), x)


def test_norm_backward_with_weight_gradients(engine):
    check(
        engine, lambda x, w, b: F.layer_norm(x, (96,), w, b), param(3000, 96), param(96), param(96)
    )


def test_unaligned_pointers_take_another_variant(engine):
    storage = randn(8 * 64 + 3, dtype=BF16)
    aligned, shifted = (storage[start : start + 8 * 64].view(8, 64) for start in (0, 3))
    outcome = check(engine, lambda x: (x * 2, x.softmax(1)), aligned, more=[(shifted,), (aligned,)])
    assert len(outcome.graphs) == 1


def test_a_long_sum_of_equal_terms_stays_accurate(engine):
    check(engine, lambda x: (x.sum(), x.view(-1, 8).sum(0)), torch.full((1 << 22,), 0.1))


def test_a_wide_accumulator_whose_operand_is_the_same_in_all_lanes(engine):
    def fn(x, y):
        return x.sum(1, True).std(0), y.expand(9, 40).contiguous().std(1)

    check(engine, fn, randn(24, 24), randn(9, 1))


@pytest.mark.parametrize("dynamic", [False, True])
def test_blocks_that_outgrow_the_cache_start_from_the_end(dynamic):
    def fn(x, y):
        return x.softmax(-1), y.relu() + 1

    outcome = check("hosted-sm90", fn, randn(701, 300), randn(300_001), dynamic=dynamic)
    assert all("- idx(fw::block_index())" in kernel["code"] for kernel in outcome.kernels)
