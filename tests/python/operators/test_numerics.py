"""Fusion changes no bit outside long sums, and operators round where eager rounds."""

import ctypes
import math

import pytest
import torch
import torch.nn.functional as F

from harness import engines
from harness.checking import check, randn
from harness.marks import needs_gpu

FLOATS = [torch.float32, torch.bfloat16, torch.float16]

EXACT = {
    "chain": lambda x, y: (x * y + x - y / x).relu() * y,
    "numbers": lambda x, y: (x + 0.1, 0.3 - x, x * 0.7, x / 1.3, 2.1 / y, x > 0.1),
    "powers": lambda x, y: (x**2, x**3, y**-1),
    "selections": lambda x, y: (x.maximum(y), x.clamp(-0.3, 0.7), F.leaky_relu(x, 0.3)),
    "round_trips": lambda x, y: (x.float() - x.half().float(), x.bfloat16().double() + y),
}

# Eager's CUDA kernels call the same math library as ours.
EXACT_ON_GPU = {
    "functions": lambda x, y: (x.exp(), x.tanh(), x.erf(), x.sin(), y.abs().log(), y.abs().rsqrt()),
    "roots": lambda x, y: (x.abs().sqrt(), y**-2),
    "activations": lambda x, y: (x.sigmoid(), F.silu(x), F.gelu(x), F.gelu(x, approximate="tanh")),
    "three_operands": lambda x, y: (
        x.add(y, alpha=0.3),
        x.lerp(y, 0.3),
        x.addcmul(y, y, value=0.3),
    ),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", EXACT)
def test_bits_are_eagers(name, dtype, engine):
    if engine == "hosted-cuda" and name in ("numbers", "powers"):
        pytest.skip("eager rounds these differently on a GPU, and the reference runs on the CPU")
    check(engine, EXACT[name], randn(4096, dtype=dtype), randn(4096, dtype=dtype), exact=True)


@pytest.mark.parametrize("engine", ["cpu", pytest.param("cuda", marks=needs_gpu, id="gpu")])
@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_a_count_of_one_element_is_rounded_where_eager_rounds_it(dtype, engine):
    def fn(x, count):
        return x * count, count * x, x / count, count / x, x + count, x - count

    check(engine, fn, randn(64, 64, dtype=dtype), torch.tensor([2051]), exact=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", EXACT_ON_GPU)
def test_bits_are_eagers_on_a_gpu(name, dtype):
    check(
        "cuda", EXACT_ON_GPU[name], randn(4096, dtype=dtype), randn(4096, dtype=dtype), exact=True
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_fused_and_unfused_agree_bit_for_bit(dtype, engine):
    def fn(x, bias):
        y = F.gelu(x * x + bias.exp())
        return (y - y.amax(1, keepdim=True)).exp() * x.t().sigmoid()

    args = [
        t.to(engines.device_of(engine))
        for t in (randn(72, 72, dtype=dtype), randn(72, dtype=dtype))
    ]
    fused, apart = (
        torch.compile(fn, backend=engines.backend(engine), options={"fusion": fusion})(*args)
        for fusion in (True, False)
    )
    torch.testing.assert_close(fused, apart, rtol=0, atol=0)


def every_kind_of_float():
    patterns = torch.randint(-(2**31), 2**31, (400_000,), dtype=torch.int32).view(torch.float32)
    special = torch.tensor(
        [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan, 88.7, -103.9, 1e-45]
    )
    return torch.cat([patterns, randn(200_000), randn(200_000) * 30, special])


# The most units in the last place by which each function may miss.
ULPS = {
    **dict.fromkeys(["exp", "exp2", "expm1", "log", "log2", "log1p", "log10"], 3),
    **dict.fromkeys(["tanh", "erf", "sin", "cos"], 3),
    **dict.fromkeys(["tan", "sinh", "cosh", "asinh", "acosh", "atanh", "erfc"], 5),
    **dict.fromkeys(["atan", "asin", "acos", "atan2", "pow", "fmod"], 5),
}


def every_function(x, y):
    return {
        name: getattr(torch, name)(*((x, y) if name in ("atan2", "pow", "fmod") else (x,)))
        for name in ULPS
    }


def ulps_apart(got, exact):
    """`exact` is in float64. Infinities, NaNs and the signs of zeros must be equal."""
    want, info = exact.to(got.dtype), torch.finfo(got.dtype)
    finite = want.isfinite()
    torch.testing.assert_close(got[~finite], want[~finite], equal_nan=True)
    assert torch.equal(got[finite].signbit(), want[finite].signbit())
    size = want.abs().clamp_min(info.smallest_normal).double()
    ulp = size / size.frexp().mantissa * (info.eps / 2)
    return ((got - exact).abs() / ulp)[finite].max()


@pytest.mark.parametrize("width", ["cpu", "cpu-128"])
def test_vector_math_is_within_a_few_ulps(width):
    x = every_kind_of_float()
    y = x[torch.randperm(len(x))]
    got = torch.compile(every_function, backend=engines.backend(width))(x, y)
    for name, exact in every_function(x.double(), y.double()).items():
        assert ulps_apart(got[name], exact) <= ULPS[name], name


@pytest.mark.parametrize("width", ["cpu", "cpu-128"])
def test_vector_math_in_doubles_is_within_a_few_ulps(width):
    """The C library is the reference, and may itself miss by one unit."""
    patterns = torch.randint(-(2**63), 2**63 - 1, (20_000,)).view(torch.float64)
    spread = torch.cat([randn(20_000, dtype=torch.float64) * scale for scale in (1, 30, 300)])
    x = torch.cat([patterns, spread, every_kind_of_float()[-10:].double()])
    y = x[torch.randperm(len(x))]
    got = torch.compile(every_function, backend=engines.backend(width))(x, y)
    for name, bound in ULPS.items():
        function = getattr(ctypes.CDLL("libm.so.6"), name)
        function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double] * 2
        exact = torch.tensor(list(map(function, x.tolist(), y.tolist())), dtype=torch.float64)
        assert ulps_apart(got[name], exact) <= bound + 1, name


@pytest.mark.parametrize("width", ["cpu", "cpu-128"])
def test_exp_of_doubles_is_within_two_ulps_of_eagers(width):
    whole_range = torch.linspace(-750, 712, 200_001, dtype=torch.float64)
    x = torch.cat([every_kind_of_float().double(), whole_range, whole_range * 1e305])
    got = torch.compile(lambda x: x.exp(), backend=engines.backend(width))(x)
    want = x.exp()
    assert torch.equal(got.isnan(), want.isnan())
    assert torch.equal(got.isinf(), want.isinf())
    assert (got.view(torch.int64) - want.view(torch.int64))[~want.isnan()].abs().max() <= 2


@pytest.mark.parametrize(
    "engine",
    ["cpu", "cpu-avx2", "cpu-128", "hosted-cuda", pytest.param("cuda", marks=needs_gpu, id="gpu")],
)
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_conversions_of_halves_are_exact(half, engine):
    every_half = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(half)
    floats = every_kind_of_float()[-450_000::5].contiguous()
    check(engine, lambda h, x: (h.float(), x.to(half)), every_half, floats, exact=True)
    # Beside doubles, a vector has half as many lanes.
    check(engine, lambda h, x: (h.double(), x.to(half).double()), every_half, floats, exact=True)


@pytest.mark.parametrize("engine", ["cpu", "cpu-avx2"])
def test_an_exponential_does_not_depend_on_its_neighbours(engine):
    """A vector of ordinary arguments takes a shorter way."""
    exp = torch.compile(torch.exp, backend=engines.backend(engine))
    alone = torch.linspace(-105, 90, 1 << 20)
    beside_infinity = torch.stack([alone, torch.full_like(alone, -math.inf)], 1).flatten()
    assert torch.equal(exp(alone), exp(beside_infinity)[::2])
