"""A capture of a CUDA graph meets signals, other threads, many streams and a lack of memory."""

import gc
import itertools
import signal
import sys
import threading
import time

import pytest
import torch
from test_cuda_graphs import FORCED, WIDTH, chain
from torch.testing import assert_close

from fusewire import _core
from fusewire._runtime import graph_pool, other_threads
from harness.hosted_graphs import Graphs
from harness.marks import needs_gpu


class Timeout(Exception):
    pass


def time_out(_number, _frame):
    raise Timeout


@pytest.fixture
def alarm():
    earlier = signal.signal(signal.SIGALRM, time_out)
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, earlier)


def test_a_signal_never_leaves_a_state_half_entered(alarm):
    lock, states = threading.Lock(), []
    steps = [(lock.acquire, lock.release), (states.copy, states.clear)]
    for turn in range(300):
        with pytest.raises(Timeout):
            alarm(1e-5 * (1 + turn % 30))
            while True:
                _core.run_inside(steps, lambda: states.append(1))
        assert not lock.locked()
        assert not states


def test_an_error_is_traced_to_a_signal_handler(alarm):
    def raised(work):
        with pytest.raises(Timeout) as caught:
            work()
        return graph_pool.is_from_signal_handler(caught.value)

    assert raised(lambda: (alarm(0.01), time.sleep(5)))
    assert not raised(lambda: time_out(0, None))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="there the capture is given up")
def test_another_threads_empty_cache_waits_for_the_capture():
    thread = threading.Thread(target=torch.cuda.empty_cache)
    with other_threads.capturing:
        other_threads.could_disturb()
        thread.start()
        thread.join(0.2)
        assert thread.is_alive()
    thread.join()


def test_without_monitoring_an_unknown_thread_prevents_a_capture(monkeypatch):
    monkeypatch.setattr(other_threads, "can_hold_back", lambda: False)
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    assert other_threads.could_disturb()
    done.set()
    thread.join()


@pytest.fixture
def graphs():
    gc.collect()  # A pool that is left from another test would not count captures.
    return Graphs("cuda")


@needs_gpu
def test_a_handlers_exception_reaches_the_caller(graphs, alarm, monkeypatch):
    x, w = graphs.randn(8, WIDTH), graphs.randn(WIDTH, WIDTH)
    compiled, use = graphs.compile(chain, options=FORCED), graph_pool.GraphPool._run_in

    def interrupted(pool, memory, work):
        use(pool, memory, lambda: (work(), alarm(0.001), time.sleep(5)))

    with monkeypatch.context() as patch, pytest.raises(Timeout):
        patch.setattr(graph_pool.GraphPool, "_run_in", interrupted)
        for _ in range(4):
            compiled(x, w)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert_close([compiled(x, w) for _ in range(8)], [chain(x, w)] * 8, rtol=1e-4, atol=1e-4)


@needs_gpu
def test_a_capture_is_discarded_if_the_allocator_ran_short(graphs, monkeypatch):
    retries = itertools.count()
    monkeypatch.setattr(graph_pool, "allocation_retries", lambda _: next(retries))
    x, w = graphs.randn(8, WIDTH), graphs.randn(WIDTH, WIDTH)
    compiled = graphs.compile(chain, options=FORCED)
    assert_close([compiled(x, w) for _ in range(5)], [chain(x, w)] * 5, rtol=1e-4, atol=1e-4)
    assert next(retries) > 0
    assert graphs.captures == 0


def reserved():
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()


@needs_gpu
def test_many_streams_take_little_memory_and_a_reset_frees_it(graphs):
    x, w = graphs.randn(8, WIDTH), graphs.randn(WIDTH, WIDTH)
    streams = [torch.cuda.Stream() for _ in range(32)]

    def on_all_streams(fn):
        torch.cuda.synchronize()
        for stream in streams:
            with torch.cuda.stream(stream):
                assert_close([fn(x, w) for _ in range(5)][-1], chain(x, w), rtol=1e-4, atol=1e-4)
        return reserved()

    eager = on_all_streams(chain)
    assert on_all_streams(graphs.compile(chain, options=FORCED)) <= eager + (200 << 20)
    assert graphs.captures > 0
    torch.compiler.reset()
    assert reserved() <= eager
    assert on_all_streams(chain) <= eager
