"""Every dtype, any strides and offsets, empty tensors and very large ones."""

import pytest
import torch

from harness import engines
from harness.checking import check, ints, randn
from harness.marks import needs_gpu

FP8 = [torch.float8_e4m3fn, torch.float8_e5m2]
UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
ARITHMETIC = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
ARITHMETIC += [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.mark.parametrize("dtype", FP8, ids=str)
@pytest.mark.parametrize("source", [torch.float32, torch.bfloat16], ids=str)
def test_fp8_casts_are_eagers(dtype, source, engine):
    every_half = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16)
    wide = torch.cat([every_half.float(), every_half.float() * 1.0001, randn(999) * 1e5]).to(source)
    every_byte = torch.arange(256, dtype=torch.uint8).view(dtype)

    def fn(x, narrow):
        return (
            x.to(dtype),
            x.to(dtype).float(),
            narrow.float(),
            torch.cat([narrow, narrow[::2]]).half(),
        )

    compiled = torch.compile(fn, backend=engines.backend(engine))
    args = [t.to(engines.device_of(engine)) for t in (wide, every_byte)]
    for got, want in zip(compiled(*args), fn(*args), strict=True):
        assert got.dtype == want.dtype
        torch.testing.assert_close(got.float(), want.float(), rtol=0, atol=0, equal_nan=True)


def test_quantising_and_a_scaled_matmul(engine):
    def quantised(x):
        scale = x.abs().amax().float() / 448
        return (x.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale

    def fn(a, b):
        (a, a_scale), (b, b_scale) = quantised(a), quantised(b)
        return torch._scaled_mm(a, b.t(), a_scale, b_scale, out_dtype=torch.bfloat16).relu()

    outcome = check(
        engine, fn, randn(32, 64, dtype=torch.bfloat16), randn(16, 64, dtype=torch.bfloat16)
    )
    is_generated = any(tiling.startswith("product") for tiling in outcome.tilings)
    assert len(outcome.library_calls) == (0 if is_generated else 1)


@pytest.mark.parametrize("dtype", UNSIGNED, ids=str)
def test_wide_unsigned_integers(dtype, engine):
    def fn(x, n):
        moved = torch.cat([x.t(), x.t()[:1]]).contiguous()
        return x.double(), x.float(), x.long(), x.to(torch.int16), x == x[0], n.to(dtype), moved

    n = ints(-(2**62), 2**62, 9, 21)
    check(engine, fn, (n * 3).to(dtype), n, exact=True)


@pytest.mark.parametrize("dtype", ARITHMETIC, ids=str)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (5, 19)], ids=str)
def test_each_type_at_each_rank(shape, dtype, engine):
    def fn(x, y):
        folds = x.sum(), x.prod(0), x.any(), x.cumsum(0), torch.stack([x, y]).amax(0)
        return x + y, x * y, x.maximum(y), torch.where(x > y, x, y), x.flatten().flip(0), folds

    x, y = (ints(0, 3, 2, *shape, 3).to(dtype)[1, ..., place] for place in (1, 2))
    check(engine, fn, x, y)


def test_views_as_other_types(engine):
    def fn(x):
        halves = (x * 2).view(torch.int16) >> 1
        return halves, (x + 1).bfloat16().view(torch.uint8).sum(1), x.view(torch.int32)

    check(engine, fn, randn(5, 8))


@needs_gpu
def test_cpu_scalars_beside_gpu_tensors():
    def fn(x, scale, count):
        return x * scale.exp() + count, torch.where(x > scale, x, scale), x.clone().fill_(scale)

    compiled = torch.compile(fn, backend="fusewire", fullgraph=True)
    for scale in (0.5, -2.0):
        args = (
            torch.randn(99, device="cuda"),
            torch.tensor(scale, dtype=torch.float64),
            torch.tensor(3),
        )
        torch.testing.assert_close(compiled(*args), fn(*args))


@pytest.mark.parametrize("engine", ["cpu", pytest.param("cuda", marks=needs_gpu, id="gpu")])
def test_more_elements_than_32_bits_count(engine):
    def fn(x, rows):
        y = x + 1
        return y, y.argmax(), y[-3:].sum(1), y.amax(0), y[rows]

    x = torch.zeros(2**15 + 1, 2**16 + 8, dtype=torch.uint8, device=engine)
    x[-1, -2] = 7
    rows = torch.tensor([0, -1], device=engine)
    y, position, sums, peaks, picked = torch.compile(fn, backend="fusewire")(x, rows)
    assert (y.min(), y[-1, -2], position) == (1, 8, x.numel() - 2)
    assert sums.tolist() == [2**16 + 8, 2**16 + 8, 2**16 + 15]
    assert torch.equal(peaks, x[-1] + 1)
    assert torch.equal(picked, x[rows] + 1)
