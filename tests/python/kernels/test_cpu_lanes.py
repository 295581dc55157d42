"""CPU vectors whose lanes are masked, strided, gathered or interleaved."""

import ctypes
import mmap

import pytest
import torch
import torch.nn.functional as F

import fusewire
from harness import engines
from harness.checking import Outcome, check, ints, param, randn

WIDTHS = ["cpu", "cpu-avx2", "cpu-128"]


def movements(x, columns):
    return (
        x.flip(1) + x.roll(5, 1),
        x[:, ::2] + x[:, -1:],
        x[:, 1::3].flip(1) + x[:, :1],
        x[:, ::9] + x[:, :1],
        F.pad(x, (3, 20)),
        x.repeat_interleave(3, 1),
        torch.stack([x, x + x], 2),
        x.gather(1, columns),
    )


@pytest.mark.parametrize("engine", WIDTHS)
@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8], ids=str
)
def test_lanes_come_from_the_right_elements(dtype, engine):
    check(engine, movements, ints(0, 100, 3, 151).to(dtype), ints(0, 151, 3, 45), exact=True)


def between_guard_pages(like):
    """A copy of one page of elements, beside which every access faults."""
    memory = mmap.mmap(-1, 3 * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for page in (0, 2):
        address = ctypes.c_void_p(start + page * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    inside = torch.frombuffer(memory, dtype=like.dtype, count=like.numel(), offset=mmap.PAGESIZE)
    return inside.view_as(like).copy_(like)


@pytest.mark.parametrize("engine", WIDTHS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_whole_vectors_stay_inside_the_buffer(dynamic, engine):
    def fn(x, columns):
        images = x[None, None]
        return (
            *movements(x, columns),
            F.pad(images, (5, 7, 1, 1), "reflect"),
            F.avg_pool2d(images, 3, 2, 1),
            F.interpolate(images, (5, 700), mode="bilinear"),
        )

    x, columns = randn(2, mmap.PAGESIZE // 8), ints(0, 512, 2, 45)
    compiled = torch.compile(fn, backend=engines.backend(engine), dynamic=dynamic)
    torch.testing.assert_close(
        compiled(between_guard_pages(x), columns), fn(x, columns), rtol=1e-4, atol=1e-4
    )


def test_a_short_last_axis_leaves_no_lane_idle():
    outcome = check("cpu-avx2", lambda x: F.pixel_shuffle(x, 2) * 2, param(2, 8, 5, 27))
    assert all("8 lanes" in tiling for tiling in outcome.tilings)
    assert "store_interleaved" in outcome.kernels[0]["code"]


def test_threads_share_the_rows_of_a_scatter():
    def fn(x, columns, y):
        return x.scatter_add(1, columns, y)

    outcome = check("cpu", fn, randn(64, 500), ints(0, 500, 64, 900), randn(64, 900), exact=True)
    assert "(500 * item + " in outcome.kernels[-1]["code"]


def test_a_large_operand_is_transposed_before_a_reduction():
    def fn(x, y):
        return (x * y.t()).softmax(1) * x

    x, y = randn(128, 40_000), randn(40_000, 128)
    with fusewire.explain() as report:
        torch.testing.assert_close(
            torch.compile(fn, backend=engines.backend("cpu"))(x, y), fn(x, y)
        )
    kinds = [tiling.split(",")[0] for tiling in Outcome(report.to_dict()["graphs"]).tilings]
    assert kinds == ["transpose", "row"]
