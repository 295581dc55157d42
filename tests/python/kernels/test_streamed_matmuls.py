"""Matmuls of few rows, which stream their weights."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.checking import check, ints
from harness.marks import needs_gpu
from harness.planning import schedule

BF16, F16 = torch.bfloat16, torch.float16


@pytest.fixture(params=["hosted-sm90", pytest.param("cuda", marks=needs_gpu, id="gpu")])
def engine(request):
    return request.param


def small(*shape, dtype=BF16):
    """Their sums are exact, so the order of terms does not show."""
    return ints(-2, 3, *shape).to(dtype) / 4


def streamed(engine, fn, *args, exact=True, **settings):
    outcome = check(engine, fn, *args, exact=exact, options={"generate_products": True}, **settings)
    products = [tiling for tiling in outcome.tilings if tiling.startswith("product")]
    assert products
    assert all("streamed" in tiling for tiling in products), products
    return outcome


@pytest.mark.parametrize(
    ("rows", "columns", "depth", "dtype"),
    [
        (1, 256, 512, BF16),
        (1, 301, 1000, F16),
        (3, 77, 2056, BF16),
        (9, 40, 776, F16),
        (20, 24, 1024, BF16),
    ],
)
def test_any_few_rows(rows, columns, depth, dtype, engine):
    def fn(x, w, bias, residual):
        return (x @ w.t() + bias).relu() + residual

    shapes = (rows, depth), (columns, depth), (columns,), (rows, columns)
    outcome = streamed(engine, fn, *(small(*shape, dtype=dtype) for shape in shapes))
    assert len(outcome.kernels) == 1


def test_an_infinity_does_not_meet_the_padding_of_k(engine):
    x, w = small(2, 264).abs() + 1, small(256, 264).abs() + 1
    x[0, -1] = w[5, -3] = torch.inf
    streamed(engine, F.linear, x, w)


def test_matmuls_that_share_their_rows_share_a_kernel(engine):
    def fn(x, gate, up):
        return F.linear(x, gate).relu() * F.linear(x, up)

    assert len(streamed(engine, fn, small(1, 512), small(260, 512), small(260, 512)).kernels) == 1


@pytest.mark.parametrize(("rows", "groups"), [(1, 2), (5, 1), (2, 2)])
def test_queries_keys_and_values_share_a_kernel(rows, groups, engine):
    def fn(x, *weights):
        return [F.linear(x, w) for w in weights]

    weights = small(256 * groups, 512), small(256, 512), small(256, 512)
    assert len(streamed(engine, fn, small(rows, 512), *weights).kernels) == 1


def normalised_exactly(x):
    """Two passes along each row, whose results no order of terms changes."""
    centred = x - x.amax(-1, keepdim=True)
    return centred / 2 ** centred.abs().float().sum(-1, keepdim=True).remainder(2).floor().to(
        x.dtype
    )


@pytest.mark.parametrize(
    ("rows", "depth", "dtype"), [(1, 512, BF16), (1, 2056, F16), (3, 264, BF16), (8, 256, F16)]
)
def test_reductions_of_the_rows_run_in_the_prologue(rows, depth, dtype, engine):
    def fn(x, residual, gate, up):
        x = x + residual
        h = normalised_exactly(x)
        return x, x.amax(-1), F.linear(h, gate).relu() * F.linear(h, up)

    shapes = (rows, depth), (rows, depth), (260, depth), (260, depth)
    outcome = streamed(engine, fn, *(small(*shape, dtype=dtype) for shape in shapes))
    assert ["rows kept" in tiling for tiling in outcome.tilings] == [True]


NORMS = {
    "rms": lambda x, w: F.rms_norm(x, w.shape, w),
    "layer": lambda x, w: F.layer_norm(x, w.shape, w, w),
    "softmax": lambda x, w: (x * w).softmax(-1),
    "arg-max": lambda x, w: x * w[x.argmax(-1, keepdim=True)],
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_joins_a_matmul_of_unpacked_weights(name, engine):
    def fn(x, w, packed):
        return F.linear(NORMS[name](x, w), nibbles(packed).to(BF16) / 64)

    packed = ints(0, 256, 256, 160).to(torch.uint8)
    args = torch.randn(2, 320).to(BF16), torch.rand(320).to(BF16), packed
    assert len(streamed(engine, fn, *args, exact=False).kernels) == 1


def test_weights_that_run_along_n_are_not_streamed_for_a_norms_sake():
    def fn(x, w):
        return F.rms_norm(x, (2048,)) @ w

    tilings = schedule(fn, small(2, 2048), small(2048, 4096)).tilings
    assert tilings
    assert not any("streamed" in tiling for tiling in tilings)


def test_a_prologue_may_update_its_input(engine):
    """Other blocks still read what the first one would overwrite."""

    def fn(x, w):
        x += 1
        return F.linear(normalised_exactly(x), w)

    streamed(engine, fn, small(1, 512), small(512, 512))


def test_each_row_may_choose_its_expert(engine):
    def fn(x, experts, ids):
        return x[:, None] @ experts[ids].mT

    streamed(engine, fn, small(3, 256), small(4, 256, 256), torch.tensor([3, 0, 3]))


def test_the_largest_logit(engine):
    streamed(engine, lambda x, w: F.linear(x, w).amax(-1), small(2, 1024), small(300, 1024))


@pytest.mark.parametrize("engine", ["hosted-sm80", pytest.param("cuda", marks=needs_gpu, id="gpu")])
def test_one_row_in_another_tiling(engine):
    def fn(x, w):
        heads = F.linear(x, w).view(-1, 32)
        return heads - heads.amax(-1, keepdim=True)

    check(
        engine, fn, small(1, 256), small(256, 256), exact=True, options={"generate_products": True}
    )


def nibbles(w):
    return torch.stack([w & 15, w >> 4], -1).flatten(1)


def fields_of_words(w):
    return (w[..., None] >> torch.arange(0, 32, 4, dtype=w.dtype, device=w.device) & 15).flatten(1)


UNPACKINGS = {
    "int8": (torch.int8, 1, lambda w: w),
    "uint8": (torch.uint8, 1, lambda w: w),
    "nibbles": (torch.uint8, 2, nibbles),
    "signed nibbles": (torch.int8, 2, nibbles),
    "zero point": (torch.uint8, 2, lambda w: nibbles(w).to(torch.int8) - 8),
    "wrapping": (torch.uint8, 2, lambda w: nibbles(w) - 8),
    "words": (torch.int32, 8, fields_of_words),
    "float8": (torch.float8_e4m3fn, 1, lambda w: w),
}


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("name", UNPACKINGS)
def test_weights_are_unpacked_with_eagers_rounding(name, dtype, engine):
    stored, each, unpack = UNPACKINGS[name]

    def fn(x, w, scales):
        weights = (unpack(w).to(dtype).view(256, -1, 64) - 7.5) * scales
        return F.linear(x, weights.flatten(1))

    w = ints(-(2**31), 2**31, 256, 512 // each)
    w = (w % 400 - 200).to(stored) if stored.is_floating_point else w.to(stored)
    # Each row picks one weight of each column.
    x = F.one_hot(torch.tensor([0, 13, 270, 511, 102]), 512).to(dtype)
    outcome = streamed(engine, fn, x, w, torch.randn(256, 8, 1).to(dtype))
    (kernel,) = outcome.kernels
    is_in_pairs = name not in ("signed nibbles", "wrapping", "float8")
    assert not is_in_pairs or "halves_of_fields" in kernel["code"]


def test_rows_that_change(engine):
    w = small(64, 1024)
    streamed(
        engine,
        lambda x, w: F.linear(x, w) * 2,
        small(3, 1024),
        w,
        more=[(small(7, 1024), w)],
        dynamic=True,
    )


class Chain(nn.Module):
    def __init__(self, updates):
        super().__init__()
        self.updates = updates
        self.first, self.second = (nn.Buffer(small(1024, 1024)) for _ in range(2))

    def forward(self, x):
        if self.updates:
            self.second.add_(x[0])
        return F.linear(F.linear(x, self.first), self.second)


@pytest.mark.parametrize("updates", [False, True])
def test_only_settled_weights_are_loaded_before_the_wait(updates):
    kernels = [
        k["code"]
        for k in schedule(Chain(updates), small(1, 1024)).kernels
        if "streamed" in k["tiling"]
    ]
    loads_early = ["fw::load<" in code.partition("fw::pdl_wait")[0] for code in kernels]
    # Whatever ran before the program may still be writing the weights of its first launch.
    assert loads_early[-1] != updates
    assert updates or not loads_early[0]
