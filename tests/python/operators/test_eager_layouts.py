"""Strides that PyTorch's tracing gets wrong."""

import itertools
import operator

import pytest
import torch
import torch.nn.functional as F

from harness import engines
from harness.checking import check, ints, param, randn
from harness.marks import needs_gpu
from harness.operator_sweep import permuted

STATIC_AND_DYNAMIC = pytest.mark.parametrize("dynamic", [False, True])
# The hosted engine plans for a GPU, but what it traces are CPU tensors.
pytestmark = pytest.mark.parametrize(
    "engine", ["cpu", pytest.param("cuda", marks=needs_gpu, id="gpu")]
)


@STATIC_AND_DYNAMIC
def test_the_layout_of_indices_shows_in_the_result(dynamic, engine):
    def fn(x, y, rows, grid):
        return x[:, rows] * 2, y[grid.t()], y[:, grid.t()]

    x = randn(4, 17, 1).permute(2, 1, 0)
    check(engine, fn, x, randn(5, 6), ints(0, 17, 9), ints(0, 5, 3, 4), exact=True, dynamic=dynamic)


@STATIC_AND_DYNAMIC
@pytest.mark.parametrize("function", [torch.maximum, operator.add, operator.truediv, operator.lt])
def test_an_expanded_operand_of_another_type(function, dynamic, engine):
    def fn(*pairs):
        return [
            function(a.unsqueeze(1).expand(-1, 3, -1), b)
            for a, b in zip(pairs[::2], pairs[1::2], strict=True)
        ]

    operands = []
    for first, second in itertools.product([torch.float16, torch.float32, torch.int32], repeat=2):
        operands += [ints(1, 9, 17, 12, dtype=first).t(), ints(1, 9, 17, 3, dtype=second).t()]
    check(engine, fn, *operands, dynamic=dynamic)


@STATIC_AND_DYNAMIC
def test_rolling_a_channels_last_image(dynamic, engine):
    def fn(x, y):
        return x.roll(2, 1), x.roll((1, -3), (2, 3)), x.roll(4), y.unfold(2, 2, 4).roll(5, 1)

    x = randn(2, 5, 6, 3).permute(0, 3, 1, 2).requires_grad_()
    check(engine, fn, x, randn(2, 32, 17).transpose(1, 2), exact=True, dynamic=dynamic)


def test_the_strides_of_short_dimensions_decide_a_format(engine):
    def fn(x):
        return F.pad(x.unflatten(1, (-1, 1)), [0, 0, 2, -1], value=1)

    x = randn(255).as_strided((5, 17, 1, 3), (51, 1, 17, 17))
    check(engine, fn, x, exact=True, more=[(x.clone().requires_grad_(),)])


def channels_last(*shape):
    return permuted(randn(*shape), lambda rank: [0, *range(2, rank), 1])


@STATIC_AND_DYNAMIC
def test_operators_for_which_eager_is_asked(dynamic, engine):
    def fn(image, rows, weight):
        statistics = weight.detach().abs(), weight.detach().abs()
        return (
            F.channel_shuffle(image, 2).relu(),
            F.pad(image, (1, 1, 2, 0), "reflect"),
            F.logsigmoid(rows),
            F.batch_norm(rows, *statistics, weight, training=True),
            F.batch_norm(rows, *statistics, weight),
            rows.copysign(rows[0].contiguous()),
        )

    image, rows = channels_last(2, 8, 4, 6), channels_last(3, 5, 7).requires_grad_()
    check(engine, fn, image, rows, param(5), dynamic=dynamic)


@STATIC_AND_DYNAMIC
def test_functions_that_tracing_takes_apart(dynamic, engine):
    def fn(volume, image, rows):
        shuffled = F.channel_shuffle(image, 2)
        return (
            *(F.interpolate(volume, scale_factor=2.0, mode=m) for m in ("trilinear", "nearest")),
            *(F.interpolate(shuffled, (7, 9), mode=m) for m in ("bilinear", "nearest")),
            F.interpolate(rows.transpose(0, 2), scale_factor=2.0),
            F.max_pool1d(rows, 2),
        )

    images = channels_last(2, 8, 3, 4, 5), channels_last(3, 2, 4, 5)
    rows = channels_last(3, 5, 8)
    trained = [] if dynamic else [(*images, rows.clone().requires_grad_())]
    check(engine, fn, *images, rows, more=trained, dynamic=dynamic)


def test_fourier_transforms(engine):
    def fn(x, y):
        return torch.fft.rfft(x, dim=0), torch.fft.rfft2(y)

    x, y = (t.to(engines.device_of(engine)) for t in (randn(6, 5), channels_last(5, 6, 7)))
    got, want = torch.compile(fn, backend=engines.backend(engine))(x, y), fn(x, y)
    torch.testing.assert_close(got, want, check_stride=True)
