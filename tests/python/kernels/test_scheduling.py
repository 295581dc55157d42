"""What fuses: reductions along several axes, concatenations, and packs."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import fusion
from fuzzers import mixed_reductions
from harness.checking import check, param, randn
from harness.marks import GPU_ENGINES, mostly_long
from harness.planning import GpuSized, schedule
from suites.column_sums import weighted_residuals

BF16 = torch.bfloat16


def launches(outcome):
    return sum(kernel["launches"] for kernel in outcome.kernels)


@pytest.mark.parametrize("build", fusion.CASES, ids=lambda build: build.__name__)
def test_fewest_launches(build):
    case = build("cpu")
    assert launches(schedule(case.fn, *case.args)) <= case.launches


def rows_and_columns(x, g):
    p = x.float() * g
    return g - x * p.mean(-1, keepdim=True), p.sum(0), g.amax(0)


def many_kinds_of_column(x):
    y = x.softmax(-1)
    return y, torch.var_mean(y, 0), x.argmax(0), (x * y).sum(), y.amax(1).sum()


def scaled_pieces(x):
    pieces = F.rms_norm(x, x.shape[-2:])
    peak = pieces.abs().amax(-1, keepdim=True)
    return pieces / peak, peak


def pieces_then_row(x):
    centered = x - x.mean(-1, keepdim=True)
    return centered / centered.square().sum((-1, -2), keepdim=True), x.argmin(-1)


def pieces_rows_and_columns(x):
    scaled, peak = scaled_pieces(x)
    return scaled, peak, scaled.sum(0)


MIXED = {
    "warp_rows": (rows_and_columns, [(3000, 256)] * 2, BF16),
    "short_rows": (rows_and_columns, [(9001, 12)] * 2, torch.float32),
    "block_rows": (rows_and_columns, [(1100, 768)] * 2, torch.float32),
    "odd_rows": (rows_and_columns, [(1500, 333)] * 2, torch.float32),
    "doubles": (rows_and_columns, [(1500, 200)] * 2, torch.float64),
    "kinds": (many_kinds_of_column, [(2000, 160)], torch.float32),
    "scan": (lambda x: (x.abs().cumsum(1), x.abs().cumsum(1).sum(0)), [(900, 640)], torch.float32),
}
NESTED = {
    "warp_pieces": (scaled_pieces, [(300, 4, 128)], torch.float32),
    "padded_pieces": (scaled_pieces, [(300, 5, 96)], BF16),
    "odd_pieces": (scaled_pieces, [(300, 7, 37)], torch.float32),
    "tiny_pieces": (scaled_pieces, [(300, 50, 2)], torch.float32),
    "longest_pieces": (scaled_pieces, [(200, 3, 256)], torch.float32),
    "pieces_first": (pieces_then_row, [(300, 6, 32)], torch.float32),
    "with_columns": (pieces_rows_and_columns, [(1500, 8, 32)], torch.float32),
}


@pytest.mark.parametrize("name", MIXED | NESTED)
def test_reductions_along_several_axes_share_a_kernel(name, engine):
    fn, shapes, dtype = (MIXED | NESTED)[name]
    outcome = check(engine, fn, *(randn(*shape, dtype=dtype) for shape in shapes))
    if engine != "cpu":
        assert len(outcome.kernels) == 1, outcome.tilings


def test_a_fused_pair_serves_every_size(engine):
    """Rows that outgrow the registers keep their columns' sums in memory."""
    sizes = [(2500, 64), (2, 2), (3, 40_001), (700, 9)]
    first, *more = ((randn(*size), randn(*size)) for size in sizes)
    outcome = check(engine, rows_and_columns, *first, more=more, dynamic=True)
    assert ["rows and columns" in tiling for tiling in outcome.tilings] == [True]


def modulated(x, shift, scale):
    return F.layer_norm(x, x.shape[-1:]) * (1 + scale[:, None]) + shift[:, None]


def test_sums_over_each_samples_tokens_share_a_norms_backward():
    target = GpuSized("cpu")
    args = (target.randn(*shape, grad=True) for shape in [(48, 250, 1024), *[(48, 1024)] * 2])
    (backward,) = schedule(modulated, *args).graphs[1]["kernels"]
    assert "in batches" in backward["tiling"]
    assert backward["spilled_bytes"] == 0


def test_sums_in_batches_serve_every_size(engine):
    sizes = [(6, 301, 128), (2, 2, 2), (300, 3, 40), (2, 5, 20_001)]
    first, *more = ((param(*size), param(*size[::2]), param(*size[::2])) for size in sizes)
    check(engine, modulated, *first, more=more, dynamic=True)


@pytest.mark.parametrize("dims", [(0, 1), (1,)], ids=str)
def test_rows_that_are_not_evenly_spaced_are_staged_one_by_one(dims, engine):
    def fn(x):
        shifted = x - x.amax(-1, keepdim=True)
        return shifted, shifted.float().sum(dims)

    check(engine, fn, randn(8, 12, 5000, dtype=BF16)[:, :9])


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 200), marks=pytest.mark.long)])
@pytest.mark.parametrize("engine", GPU_ENGINES)
def test_random_reductions_along_several_axes(seeds, engine):
    batched = [mixed_reductions.check_seed(seed, engine) for seed in seeds]
    assert sum(batched) >= len(batched) / 4


def test_an_option_keeps_rows_and_columns_apart():
    outcome = schedule(
        rows_and_columns, randn(4096, 256), randn(4096, 256), options={"mixed_reductions": False}
    )
    assert not any("rows and columns" in tiling for tiling in outcome.tilings)
    assert "disabled" in [refusal["reason"] for refusal in outcome.graphs[0]["refusals"]]


@pytest.mark.parametrize("count", mostly_long(range(1, 25), 7))
def test_no_count_of_column_sums_spills(count):
    work = weighted_residuals(512, count, GpuSized("cpu"))
    outcome = schedule(work.fn, *work.args)
    assert any("rows and columns" in tiling for tiling in outcome.tilings)
    assert [kernel["spilled_bytes"] for kernel in outcome.kernels] == [0] * len(outcome.kernels)


def gains_and_their_sums(g, xs, gains):
    return [g * gain for gain in gains], [(g.float() * x).sum(0) for x in xs]


@pytest.mark.parametrize(
    ("dtype", "width", "count", "lanes"),
    [(BF16, 256, 12, 4), (BF16, 333, 16, 4), (torch.float32, 256, 20, 2)],
)
def test_many_column_sums_take_narrower_vectors(engine, dtype, width, count, lanes):
    g, *xs = (randn(1500, width, dtype=dtype) for _ in range(count + 1))
    gains = [randn(width, dtype=dtype) for _ in range(count)]
    outcome = check(engine, gains_and_their_sums, g, xs, gains)
    if engine != "cpu":
        columns = [tiling for tiling in outcome.tilings if tiling.startswith("column")]
        assert [f" {lanes} lanes" in tiling for tiling in columns] == [True], outcome.tilings


@pytest.mark.parametrize("width", [1024, 4096])
def test_column_sums_split_before_a_thread_has_one_element_of_each_tile(width, monkeypatch):
    monkeypatch.setattr(GpuSized, "dtype", torch.float32)
    work = weighted_residuals(width, 14, GpuSized("cpu"))
    tilings = schedule(work.fn, *work.args).tilings
    assert not any(" 1 lanes x 1," in tiling for tiling in tilings), tilings


def test_reductions_write_straight_into_a_concatenation(engine):
    def fn(a, b):
        return torch.cat([a.softmax(1), F.layer_norm(b, (96,))], 1)

    outcome = check(engine, fn, randn(3000, 160), randn(3000, 96))
    assert sum(kernel["bytes"] for kernel in outcome.kernels) <= 3 * 3000 * 256 * 4


def test_a_concatenation_of_many_parts_is_one_launch(engine):
    parts = [randn(5, 32 + n) for n in range(20)]
    outcome = check(engine, lambda parts: torch.cat([p.sin() for p in parts], 1), parts)
    assert launches(outcome) == 1


def adam_like(params, grads, moments):
    torch._foreach_lerp_(moments, grads, 0.1)
    torch._foreach_addcdiv_(params, moments, torch._foreach_add(torch._foreach_abs(grads), 1.0))


def lists_of(count, dtype=torch.float32):
    return [[randn(3 + 41 * n, 9, dtype=dtype) for n in range(count)] for _ in range(3)]


def test_the_code_for_a_list_does_not_grow_with_it(engine):
    few, many = (check(engine, adam_like, *lists_of(count)) for count in (3, 40))
    assert launches(few) == launches(many) == 1
    assert many.kernels[0]["code"].count("\n") == few.kernels[0]["code"].count("\n")


def test_a_list_may_mix_types_alignments_and_empty_tensors(engine):
    flat = randn(5000)
    tensors = [
        flat[1:1000],
        flat[1000:3000],
        randn(0),
        randn(),
        randn(77, dtype=BF16),
        randn(9, 4).t(),
    ]
    outcome = check(engine, lambda xs: torch._foreach_mul(xs, 3.0), tensors, exact=True)
    assert launches(outcome) == 1


def test_clipping_by_the_norm_of_a_list(engine):
    def clip(grads):
        total = torch.stack(torch._foreach_norm(grads)).norm()
        torch._foreach_mul_(grads, (1 / total).clamp(max=1))

    outcome = check(engine, clip, [randn(n) for n in (5, 300_000, 700, 290_000, 64, 4000, 11) * 3])
    assert launches(outcome) <= 6


def test_a_list_of_changing_sizes(engine):
    def lists(*sizes):
        return [[randn(n) for n in sizes] for _ in range(3)]

    outcome = check(engine, adam_like, *lists(5, 70, 900), more=[lists(8000, 2, 33)], dynamic=True)
    assert launches(outcome) == 1


def test_a_later_pack_is_built_ahead_for_new_sizes(engine):
    def fn(x, a, b):
        y = x.sum()
        return (x @ x)[0, 0] * y * a.flatten()[1:], (x @ x)[0, 0] * y * b.flatten()[1:]

    calls = [(randn(n, n), randn(n + 1, 3), randn(n + 2, 5)) for n in (7, 90)]
    check(engine, fn, *calls[0], more=calls[1:], dynamic=True)


def test_small_kernels_of_every_tiling_share_a_launch(engine):
    def fn(a, b, c, d, e):
        return a.softmax(1), b.sum(0), c + 1, d.cumsum(0), e.t().contiguous()

    outcome = check(engine, fn, randn(3, 500), randn(70, 40), randn(), randn(300), randn(20, 24))
    assert launches(outcome) == 1


def test_another_loop_order_is_only_one_of_the_tries():
    """Walking `x` in step would turn the second result's stores across the lanes."""

    def fn(x, y):
        z = (x + y).sum(1, keepdim=True) * y
        return z, z + x.t()

    assert launches(schedule(fn, randn(64, 64), randn(64, 64))) == 1


SAME_BITS = """
import hashlib, torch, fusewire
torch.manual_seed(0)
net = torch.nn.Sequential(*(m for _ in range(3) for m in (
    torch.nn.Linear(96, 96), torch.nn.ReLU(), torch.nn.Dropout(), torch.nn.LayerNorm(96))))
with fusewire.explain() as report:
    torch.compile(net, backend="fusewire")(torch.randn(700, 96)).square().sum().backward()
code = [kernel["code"] for graph in report.to_dict()["graphs"] for kernel in graph["kernels"]]
gradients = [p.grad.tolist() for p in net.parameters()]
print(hashlib.sha256(repr((code, gradients)).encode()).hexdigest())
"""


def test_another_process_gives_the_same_code_and_bits(capsys):
    exec(SAME_BITS, {})
    assert (
        subprocess.check_output([sys.executable, "-c", SAME_BITS], text=True)
        == capsys.readouterr().out
    )
