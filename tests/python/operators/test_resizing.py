"""interpolate, as one operator whose backward gathers."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from fusewire._torch import resizing
from harness import engines
from harness.checking import check, ints, observe, param, randn
from harness.marks import GPU_ENGINES

MODES = {
    "nearest": {"mode": "nearest"},
    "nearest-exact": {"mode": "nearest-exact"},
    "bilinear": {"mode": "bilinear"},
    "bilinear-corners": {"mode": "bilinear", "align_corners": True},
    "bicubic": {"mode": "bicubic"},
    "bicubic-corners": {"mode": "bicubic", "align_corners": True},
    "bilinear-antialiased": {"mode": "bilinear", "antialias": True},
    "bicubic-antialiased": {"mode": "bicubic", "antialias": True},
    "bilinear-antialiased-corners": {"mode": "bilinear", "antialias": True, "align_corners": True},
}


def channels_last(x):
    return x.detach().movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_(x.requires_grad)


def resized(ways, **settings):
    return lambda x: [F.interpolate(x, **way, **settings) for way in ways]


@pytest.mark.parametrize("mode", MODES)
def test_generated_code_matches_eager(mode, engine):
    ways = [{"scale_factor": 2.0}, {"size": (7, 50)}]
    check(engine, resized(ways, **MODES[mode]), param(2, 3, 11, 37))


@pytest.mark.parametrize("mode", MODES)
def test_any_ratio_of_sizes(mode):
    sizes = [(1, 2), (3, 1), (5, 9), (10, 27), (15, 4), (31, 100)]
    factors = [(0.5, 0.3), (1.0, 4.0), (1.7, 0.9), (3.0, 2.5)]
    ways = [{"size": size} for size in sizes] + [{"scale_factor": factor} for factor in factors]
    check("interpreter", resized(ways, **MODES[mode]), param(1, 2, 5, 9))
    check("interpreter", resized(ways[:4], **MODES[mode]), param(1, 2, 1, 70), dynamic=False)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_the_nearest_pixel_is_eagers_where_positions_round(mode):
    lengths = itertools.product((2, 14, 26), (22, 46, 82, 94, 182))

    def fn(x):
        return [F.interpolate(x[..., :before], after, mode=mode) for before, after in pairs]

    pairs = list(lengths)
    check("interpreter", fn, randn(1, 1, 26), exact=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_channels_last(mode, dtype, engine):
    x = channels_last(param(2, 20, 6, 7, dtype=dtype))
    check(engine, lambda x: F.interpolate(x * 2, scale_factor=2.0, mode=mode).relu(), x)


def test_signals_and_volumes(engine):
    def fn(signal, volume):
        return (
            F.interpolate(signal, scale_factor=3.0, mode="linear"),
            F.interpolate(signal, 101),
            F.interpolate(volume, scale_factor=2.0, mode="trilinear"),
            F.interpolate(volume, (3, 9, 4)),
        )

    check(engine, fn, param(2, 2, 45), param(1, 2, 4, 5, 6))


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic-antialiased"])
def test_symbolic_sizes_compile_once(mode):
    def fn(x, like):
        return [
            F.interpolate(x, **way, **MODES[mode])
            for way in ({"scale_factor": 2.0}, {"size": like.shape})
        ]

    more = [(param(2, 3, 9, 13), randn(30, 4)), (param(2, 3, 17, 6), randn(5, 40))]
    outcome = check("cpu", fn, param(2, 3, 5, 7), randn(11, 19), more=more, dynamic=True)
    assert len(outcome.graphs) == 2


def test_a_signal_whose_positions_round_by_whole_samples():
    x = param(1, 1, 3_000_000)
    compiled = torch.compile(
        lambda x: F.interpolate(x, 8_100_001, mode="linear"), backend=engines.backend("cpu")
    )
    (gradient,) = torch.autograd.grad(compiled(x).sum(), x)
    assert gradient.double().sum().item() == pytest.approx(8_100_001, rel=1e-7)


def test_bytes_are_repeated_but_not_interpolated():
    x = ints(0, 256, 1, 3, 5, 6, dtype=torch.uint8)
    check("cpu", resized([{"size": (8, 9)}]), x)
    fallbacks = ["aten.upsample_bilinear2d.default"]
    check("cpu", resized([{"size": (8, 9)}], mode="bilinear"), x, fallbacks=fallbacks)


def test_a_factor_that_changes_no_size_is_left_to_eager():
    fallbacks = [f"aten.upsample_bilinear2d{end}.default" for end in ("", "_backward")]
    fn = resized([{"scale_factor": 1.05}], mode="bilinear")
    check("cpu", fn, param(1, 2, 10, 30), fallbacks=fallbacks)


def test_an_infinite_gradient_reaches_only_its_own_inputs():
    x, seed = param(1, 1, 8, 8), torch.ones(1, 1, 13, 13)
    seed[0, 0, 6, 6] = torch.inf

    def fn(x):
        return F.interpolate(x, 13, mode="bilinear")

    compiled = torch.compile(fn, backend=engines.backend("cpu"))
    torch.testing.assert_close(*(torch.autograd.grad(f(x), x, seed) for f in (compiled, fn)))


@pytest.mark.parametrize("name", resizing.NAMES.split())
def test_a_traced_gradient_has_eagers_strides(name):
    dims = int(name.removesuffix("_aa")[-2])
    arguments = [[4] * dims, [2, 3] + [2] * dims] + [False] * ("_nearest" not in name)
    gradient = channels_last(randn(2, 3, *[4] * dims))
    eager = getattr(torch.ops.aten, f"{name}_backward")(gradient, *arguments)
    traced = resizing.empty_gradient(name in resizing.KEEP_MEMORY_FORMAT)(gradient, *arguments)
    assert traced.stride() == eager.stride()


def test_other_backends_still_trace_it_their_own_way():
    before = dict(torch.ops.aten.upsample_nearest2d.vec.py_kernels)
    check("interpreter", resized([{"size": 5}]), randn(1, 1, 3, 3))
    assert torch.ops.aten.upsample_nearest2d.vec.py_kernels == before


@pytest.mark.parametrize("engine", GPU_ENGINES)
@pytest.mark.parametrize(
    ("mode", "pixels"), [("nearest", [0, 30, 60, 89]), ("nearest-exact", [14, 44, 74, 104])]
)
def test_the_nearest_pixels_gradient_goes_where_eagers_gpu_kernel_puts_it(mode, pixels, engine):
    fn = resized([{"size": 4}], mode=mode)
    args, device = [param(1, 1, 120)], engines.device_of(engine)
    (gradient,) = observe(torch.compile(fn, backend=engines.backend(engine)), args, device)[1]
    if device == "cuda":
        assert torch.equal(gradient, observe(fn, args, device)[1][0])
    assert gradient.flatten().nonzero().flatten().tolist() == pixels
