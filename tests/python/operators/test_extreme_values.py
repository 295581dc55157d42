"""Data and Python numbers at the edges of their types, and types that the default dtype decides."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from harness import engines
from harness.checking import assert_same, check, param, randn
from harness.marks import GPU_ENGINES, needs_gpu

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32]
HALVES = [torch.float16, torch.bfloat16]
# The hosted engine follows eager's CUDA kernels, but its reference runs on the CPU.
ON_REAL_DEVICES = pytest.mark.parametrize(
    "engine", ["interpreter", pytest.param("cuda", marks=needs_gpu, id="gpu")]
)


def run(engine, fn, *args, **settings):
    device = engines.device_of(engine)
    args = [x.to(device) if isinstance(x, torch.Tensor) else x for x in args]
    return torch.compile(fn, backend=engines.backend(engine), fullgraph=True, **settings)(*args)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_a_constant_row_has_no_deviation(dtype, engine):
    def fn(inputs):
        return [
            result
            for x in inputs
            for result in (
                F.layer_norm(x, x.shape[-1:]),
                F.group_norm(x[None], len(x)),
                F.instance_norm(x[None]),
                x.var(-1),
            )
        ]

    levels = torch.tensor([-1e9, 0.1, 12345.678, -3e17], dtype=torch.float64).to(dtype)
    inputs = [levels[:, None].repeat(1, n).to(engines.device_of(engine)) for n in (7, 384, 9001)]
    assert [int(result.count_nonzero()) for result in run(engine, fn, inputs)] == [0] * 12


@pytest.mark.parametrize("engine", GPU_ENGINES)
@pytest.mark.parametrize("dtype", [torch.float32, *HALVES], ids=str)
def test_a_gpu_normalizes_rows_of_the_lowest_number(engine, dtype):
    rows = [torch.full((3, n), torch.finfo(dtype).min, dtype=dtype) for n in (768, 1000, 1024)]
    results = run(engine, lambda *rows: [F.layer_norm(x, x.shape[1:]) for x in rows], *rows)
    assert not any(result.any() for result in results)


def test_rows_with_a_large_offset_keep_their_mean_and_variance(engine):
    x = randn(64, 1000) + 1e6
    _, mean, inverse = run(engine, lambda x: torch.native_layer_norm(x, [1000], None, None, 0.0), x)
    variance, exact_mean = torch.var_mean(x.double(), 1, correction=0, keepdim=True)
    assert (mean.cpu() - exact_mean).abs().max() < 0.0313  # Half a unit in the last place.
    assert_same([inverse.cpu()], [variance.rsqrt().float()], exact=False)


WITH_A_NUMBER = {
    "clamp_min": lambda x, n: x.clamp_min(n),
    "clamp_max": lambda x, n: x.clamp_max(n),
    "clamp_below": lambda x, n: x.clamp(n, 100),
    "clamp_above": lambda x, n: x.clamp(1, n),
    "hardtanh": lambda x, n: F.hardtanh(x, min(n, 1), max(n, 2)),
    "less": lambda x, n: x < n,
    "equal": lambda x, n: x == n,
    "where": lambda x, n: torch.where(x > 1, x, n),
    "masked_fill": lambda x, n: x.masked_fill(x > 1, n),
    "threshold": lambda x, n: F.threshold(x, n, 7),
    "threshold_value": lambda x, n: F.threshold(x, 1, n),
    "hardshrink": lambda x, n: F.hardshrink(x, n),
    "power": lambda x, n: x**n,
    "base": lambda x, n: n ** x.clamp(0, 2),
    "full": lambda x, n: torch.full_like(x, n),
    "pad": lambda x, n: F.pad(x, (1, 1), value=n),
    "add": lambda x, n: x + n,
    "multiply": lambda x, n: x * n,
    "divide": lambda x, n: x / n,
    "floor_divide": lambda x, n: x // n,
    "remainder": lambda x, n: x % n,
    "fmod": lambda x, n: x.fmod(n),
    "and": lambda x, n: x & n,
    "shift": lambda x, n: x >> n,
}


def edges_of(dtype):
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        numbers = [-1, limits.min - 3, limits.max + 6, 2**63 - 1]
        return torch.tensor([limits.min + 1, 0, 1, 5, limits.max], dtype=dtype), numbers
    # Eager's vectorized fmod gives NaN where the quotient overflows.
    large = min(torch.finfo(dtype).max, 1e37)
    data = [-math.inf, -large, 0, 0.3, 0.7, 1, 3, large, math.inf, math.nan]
    return torch.tensor(data, dtype=dtype), [0.3, 0.7, -1e9, 1e39]


def is_accepted(function, *args):
    try:
        function(*args)
    except (RuntimeError, TypeError):
        return False
    return True


@ON_REAL_DEVICES
@pytest.mark.parametrize("dtype", [*INTEGERS, *HALVES], ids=str)
def test_numbers_beyond_the_type(dtype, engine):
    x, numbers = edges_of(dtype)
    x = x.to(engines.device_of(engine))
    calls = itertools.product(WITH_A_NUMBER, numbers)
    calls = [(name, n) for name, n in calls if is_accepted(WITH_A_NUMBER[name], x, n)]

    def fn(x):
        return {f"{name} {n}": WITH_A_NUMBER[name](x, n) for name, n in calls}

    want = fn(x)
    wrong = []
    for call, got in run(engine, fn, x).items():
        try:
            assert_same([got], [want[call]], exact=not call.startswith(("power", "base", "div")))
        except AssertionError:
            wrong.append(f"{call}: {got.tolist()} against {want[call].tolist()}")
    assert not wrong, "\n".join(wrong)


@ON_REAL_DEVICES
@pytest.mark.parametrize("name", ["clamp_min", "masked_fill", "threshold_value", "full", "pad"])
def test_a_number_that_eager_refuses_raises(name, engine):
    x = torch.ones(4, dtype=torch.int8)
    with pytest.raises(RuntimeError, match=r"overflow|outside"):
        run(engine, lambda x: WITH_A_NUMBER[name](x, 300), x)


def test_a_symbolic_bound_does_not_wrap(engine):
    x = torch.tensor([-128, -5, 0, 90, 127], dtype=torch.int8)
    for limit in (50, 300, 2**32 + 2):
        got = run(engine, lambda x, n: x.clamp(-n, n), x, limit, dynamic=True)
        assert got.tolist() == x.long().clamp(-limit, limit).tolist()


@pytest.mark.parametrize("default", [torch.float64, torch.bfloat16], ids=str)
def test_the_default_dtype_decides_how_integers_meet_a_float(default, engine):
    def fn(seconds, counts):
        return seconds > 1_700_000_003.5, seconds == 1_700_000_003.0, counts <= 257.5, counts / 4

    torch.set_default_dtype(default)
    try:
        check(engine, fn, torch.arange(8) + 1_700_000_000, torch.arange(250, 270), exact=True)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_search_compares_in_the_promoted_type(engine):
    def fn(positions, edges, lone):
        return (
            torch.bucketize(positions, edges),
            torch.searchsorted(positions, edges, right=True),
            torch.bucketize(lone, edges),
        )

    edges = torch.tensor([256.0, 260, 264], dtype=torch.bfloat16)
    check(engine, fn, torch.arange(250, 270), edges, torch.tensor(260.1, dtype=torch.float64))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_halves_are_spaced_as_eager_spaces_them(dtype, engine):
    def fn(x):
        like = {"dtype": x.dtype, "device": x.device}
        return x + torch.linspace(-4e4, 4e4, len(x), **like), torch.logspace(0.1, 3, len(x), **like)

    left = ["aten.linspace.default", "aten.logspace.default"]
    check(engine, fn, torch.zeros(999, dtype=dtype), exact=True, fallbacks=left)


def test_the_norm_of_one_element_is_its_magnitude(engine):
    def fn(x):
        return [x.norm(order, dim=1) for order in (0, 0.5, 1, 2, 3, -2, math.inf)]

    x = torch.tensor([[1e20], [-1e-30], [-3.0], [0.0]])
    check(engine, fn, x, exact=True)
    check(engine, lambda x: fn(x)[2:5], x.requires_grad_())


def test_gradients_that_stay_finite_beside_huge_values(engine):
    def fn(x, target, image, grid):
        return F.mse_loss(x, target), F.grid_sample(image, grid, "nearest", align_corners=True)

    x, grid = torch.full((64,), 3e38, requires_grad=True), param(1, 3, 3, 2)
    check(engine, fn, x, randn(64), torch.full((1, 2, 4, 4), math.inf), grid)


def test_the_angle_of_a_negative_zero_is_the_releases_own(engine):
    x = torch.tensor([-0.0, 0.0, -1.0])
    check(engine, lambda x: x.angle(), x, exact=True, fallbacks=["aten.angle.default"])


def test_deterministic_mode_fills_empty_tensors(engine):
    def fn(x):
        others = (x.new_empty(3, dtype=dtype) for dtype in (*INTEGERS, *HALVES, torch.bool))
        return torch.empty_like(x), torch.empty(2, dtype=torch.int64, device=x.device), *others

    torch.use_deterministic_algorithms(True)
    try:
        check(engine, fn, randn(4), exact=True)
    finally:
        torch.use_deterministic_algorithms(False)
