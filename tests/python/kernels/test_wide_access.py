"""The GPU tilings that keep accesses wide at any length and alignment: windows, tiles, clusters."""

import pytest
import torch
import torch.nn.functional as F

from harness import engines
from harness.checking import check, ints, param, randn
from harness.marks import GPU_ENGINES, mostly_long

BF16 = torch.bfloat16
DTYPES = [torch.uint8, BF16, torch.float32, torch.float64]


@pytest.fixture(params=GPU_ENGINES)
def engine(request):
    return request.param


def whole_numbers(*shape, dtype):
    """Values whose sums are exact, so that any misplaced element shows."""
    return ints(0, 4, *shape).to(dtype)


def offset_by(offset, tensor):
    storage = torch.cat((tensor.flatten()[:offset], tensor.flatten()))
    return storage[offset:].view(tensor.shape)


def layer_norm(x, w, b):
    return F.layer_norm(x.float(), w.shape, w.float(), b.float()).to(x.dtype)


def assert_tiling(outcome, words):
    assert any(words in tiling for tiling in outcome.tilings), outcome.tilings


@pytest.mark.parametrize("dtype", DTYPES)
def test_neighbours_at_every_distance(dtype, engine):
    def fn(x):
        return [x[:, distance : distance + 131] + x[:, :131] for distance in range(1, 10)]

    check(engine, fn, whole_numbers(7, 141, dtype=dtype), exact=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(9, 301), (4001, 17), (3, 40_003)])
def test_buffers_that_start_anywhere(shape, dtype, engine):
    def fn(x, w):
        wide = x.to(torch.promote_types(dtype, torch.float32))
        return (wide - wide.amax(1, keepdim=True) + w).to(torch.int16), wide.sum(0)

    x, w = whole_numbers(*shape, dtype=dtype), whole_numbers(shape[1], dtype=dtype)
    more = [(offset_by(1, x), w), (offset_by(3, x), offset_by(1, w))]
    check(engine, fn, x, w, more=more, exact=True)


@pytest.mark.parametrize("step", [2, 3, 4])
def test_interleaved_elements(step, engine):
    def fn(x):
        return x[::step] * 2 + x[step - 1 :: step][:1], x[1::step] - x[:-1:step]

    check(engine, fn, whole_numbers(step * 1024 - step + 1, dtype=BF16), exact=True)


def test_lanes_in_fixed_patterns(engine):
    def fn(x, turn):
        even, odd = x[..., ::2], x[..., 1::2]
        pairs = torch.stack((even * turn - odd, even + odd * turn), -1).flatten(-2)
        return pairs, x.flip(-1), turn.repeat_interleave(4, -1), x[:, 1:].flip(-1)

    args = whole_numbers(33, 128, dtype=BF16), whole_numbers(64, dtype=BF16)
    check(engine, fn, *args, more=[(offset_by(1, args[0]), offset_by(3, args[1]))], exact=True)


def test_atomic_sums_take_four_lanes(engine):
    args = whole_numbers(50, 64, dtype=torch.float32), ints(0, 50, 300), torch.ones(300, 64)
    outcome = check(engine, lambda x, i, y: x.index_add_(0, i, y), *args, exact=True)
    assert_tiling(outcome, "4 lanes")


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
@pytest.mark.parametrize(
    ("shape", "dim"), [((2, 280_001), 1), ((2_200_000,), 0), ((140_001, 3), 0), ((2, 9001, 72), 1)]
)
def test_few_long_scans_are_chained(shape, dim, dtype, engine):
    def fn(x):
        return (x.cumsum(dim) % 7).cumsum(dim) + x

    assert_tiling(check(engine, fn, ints(0, 2, *shape).to(dtype), exact=True), "chained")


@pytest.mark.parametrize("width", [2, 3, 5, 10, 12, 17, 31, 50, 63, 110, 127])
def test_short_rows_pass_through_tiles(width, engine):
    rows = 70_000 // width + 1
    args = param(rows, width, dtype=BF16), param(width, dtype=BF16), param(width, dtype=BF16)
    assert_tiling(check(engine, layer_norm, *args), "rows staged")


def test_tiles_of_rows_with_gaps_masks_and_scans(engine):
    def fn(x):
        return F.pad(x[:, 1:-1], (2, 2)).cumsum(1), x[1:, :-1] - x[:-1, 1:]

    assert_tiling(
        check(engine, fn, whole_numbers(4001, 19, dtype=torch.float32), exact=True), "staged"
    )


def test_rows_updated_in_place_through_tiles(engine):
    def fn(x, scale, totals):
        totals += x.sum(0) * scale
        scale *= 2
        x -= x.amax(1, keepdim=True)

    args = (whole_numbers(*shape, dtype=torch.float32) for shape in ((14_001, 5), (5,), (5,)))
    check(engine, fn, *args, exact=True)


@pytest.mark.parametrize(
    ("dtype", "width"), [(BF16, 65_536), (BF16, 50_257), (torch.float64, 30_001)]
)
def test_long_rows_are_shared_by_a_cluster(dtype, width, engine):
    def fn(x):
        variance, mean = torch.var_mean(x, 1, keepdim=True)
        return x.softmax(1), x.argmax(1), (x - mean) * variance.rsqrt()

    x = randn(3, width, dtype=dtype)
    assert_tiling(check(engine, fn, x), "clusters of")


def test_columns_of_long_rows_are_summed_by_a_cluster(engine):
    def fn(x, y):
        return x - (x * y).amax(1, keepdim=True), x.sum(0), (x * y).sum(0)

    x, y = (whole_numbers(150, 17_001, dtype=torch.float32) for _ in range(2))
    assert_tiling(check(engine, fn, x, y, exact=True), "clusters of")


@pytest.mark.parametrize("width", [33, 1001, 20_001])
def test_rows_of_extremes(width, engine):
    x = randn(70_000 // width + 6, width)
    x[0] = -torch.inf
    x[1, :-1] = -torch.inf
    x[2, width // 2] = torch.inf
    x[3, 1] = torch.nan
    x[4] = torch.finfo(x.dtype).min
    x[5] = 0.1
    check(engine, lambda x: (x.log_softmax(1), x[5:].var(1) == 0), x)


def test_lines_of_odd_length_within_a_row(engine):
    def fn(x, w, b):
        return F.batch_norm(x, None, None, w, b, training=True), F.group_norm(x, 2, w, b)

    assert_tiling(check(engine, fn, param(40, 6, 13, 13), param(6), param(6)), "shifted")


def test_symbolic_lengths(engine):
    def arguments(rows, width):
        return param(rows, width), param(width), param(width)

    more = [arguments(*shape) for shape in ((5003, 23), (400, 259), (4, 33_001), (3, 49_151))]
    check(engine, layer_norm, *arguments(4000, 17), more=more, dynamic=True)


@pytest.mark.parametrize("target", mostly_long(["h100", "a100", "rtx4090"], 3))
@pytest.mark.parametrize("width", [3, 63, 1023, 4096, 16_384, 50_257, 262_144])
def test_each_gpu_gets_what_it_has_and_nothing_spills(width, target):
    x, w = torch.empty(2**26 // width, width, dtype=BF16), torch.empty(width, dtype=BF16)
    args = (t.requires_grad_() for t in (x, w, w.clone()))
    for graph in engines.plan(lambda x, w, b: layer_norm(x, w, b).softmax(1), tuple(args), target):
        for kernel in graph["kernels"]:
            assert kernel["spilled_bytes"] == 0
            assert target == "h100" or "clusters" not in kernel["tiling"]


def test_a_large_table_is_gathered_in_strips():
    table, ids = torch.empty(4096, 4096), ints(0, 4096, 32_768)
    (graph,) = engines.plan(F.embedding, (ids, table))
    assert "strips" in graph["kernels"][0]["tiling"]


def test_values_of_strips(engine):
    x, shared = whole_numbers(2, 860, 2501, dtype=torch.float64), randn(860, 2501).double()
    rows = ints(0, 860, 1350)
    assert_tiling(check(engine, lambda s, r: s[r] + 1, shared, rows, exact=True), "strips")
    check(engine, torch.add, x, shared, exact=True)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, BF16])
@pytest.mark.parametrize("wider", [torch.float32, torch.float64])
def test_a_narrow_operand_is_not_read_past_its_end(dtype, wider, engine):
    x, narrow = randn(1001).to(wider), ints(0, 2, 1001).to(dtype)
    check(engine, lambda x, narrow: (x * narrow, x + 1, x - 1), x, narrow, exact=True)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_group_norm_sums_by_channel(layout, engine):
    x = (randn(3, 12, 13, 11) + 3 * randn(12, 1, 1)).to(memory_format=layout).requires_grad_()
    check(engine, lambda x, w, b: F.group_norm(x, 4, w, b), x, param(12), param(12))
    check(engine, lambda x: F.group_norm(x, 2), x)


def test_rows_of_two_and_four_stay_in_one_kernel():
    for width in (2, 4):
        x = torch.empty(2**24, width, dtype=BF16)
        (graph,) = engines.plan(lambda x: x.softmax(1), (x,), dynamic=False)
        assert len(graph["kernels"]) == 1


@pytest.mark.parametrize("width", [3, 5, 17, 31])
def test_narrow_rows_are_gathered_through_tiles(width, engine):
    table, ids = whole_numbers(500, width, dtype=BF16), ints(0, 500, 1_200_001 // width)
    assert_tiling(check(engine, F.embedding, ids, table, exact=True), "staged")


def test_softmax_down_long_columns(engine):
    x = randn(4001, 40) * 20
    x[:3000, 1], x[77, 2] = -torch.inf, torch.nan
    check(engine, lambda x: x.softmax(0), x)
