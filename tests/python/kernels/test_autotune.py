"""max-autotune times close calls, and nothing else does."""

import pytest
import torch

from harness.checking import check, randn
from harness.marks import needs_gpu

ON_HARDWARE = pytest.mark.parametrize(
    "engine", ["cpu", pytest.param("cuda", marks=needs_gpu, id="gpu")]
)


@pytest.fixture
def times(tmp_path, monkeypatch):
    """The files of the cache. A process also remembers times, so each test has sizes of its own."""
    monkeypatch.setenv("FUSEWIRE_CACHE_DIR", str(tmp_path / "cache"))
    return lambda: {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/times/*")}


def close_call(x):
    """Sharing the load saves little beside so much arithmetic."""
    return x.sin().erf().tanh().exp().sum(1), x.cos().atan().erfc().log1p().sum(1)


@ON_HARDWARE
def test_the_default_mode_times_nothing(engine, times):
    check(engine, close_call, randn(4001, 1024))
    assert not times()


@ON_HARDWARE
def test_close_calls_are_timed_once(engine, times):
    check(engine, close_call, randn(4002, 1024), mode="max-autotune")
    first = times()
    torch.compiler.reset()
    check(engine, close_call, randn(4002, 1024), mode="max-autotune")
    assert first
    assert times() == first


@ON_HARDWARE
def test_determinism_leaves_sums_untimed(engine, times):
    torch.use_deterministic_algorithms(True)
    try:
        check(engine, close_call, randn(4003, 1024), mode="max-autotune")
    finally:
        torch.use_deterministic_algorithms(False)
    assert not times()


@ON_HARDWARE
def test_timing_changes_no_tensor(engine, times):
    def fn(x, state):
        state.add_(x)
        return close_call(state)

    check(engine, fn, randn(4004, 1024), randn(4004, 1024), mode="max-autotune")


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("mine")
    monkeypatch.setenv("FUSEWIRE_CACHE_DIR", str(tmp_path / "file"))
    check("cpu", close_call, randn(4005, 1024), mode="max-autotune")
    assert (tmp_path / "file").read_text() == "mine"
