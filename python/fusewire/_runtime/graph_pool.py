"""PyTorch's side of capturing a CUDA graph: a stream to launch on, and memory for it alone."""

import functools
import gc
import logging
import traceback
import weakref
from collections.abc import Callable
from enum import IntEnum

import torch

from fusewire import _core, _torch
from fusewire._runtime import other_threads
from fusewire._torch import cuda

log = logging.getLogger("fusewire")


class Outcome(IntEnum):
    """How a run in a pool ended. It mirrors Host::Outcome in src/runtime/host.h."""

    DONE = 0
    FAILED = 1
    NOT_NOW = 2


class MemoryPool:
    """A private pool of PyTorch's allocator. It is released with this object."""

    def __init__(self, device: int) -> None:
        self.id = torch.cuda.graph_pool_handle()
        _core.run_inside([cuda.holding(device, self.id)], tuple)
        weakref.finalize(self, cuda.POOLS.release, device, self.id).atexit = False


class Workspaces:
    """PyTorch keeps cuBLAS's workspaces for a stream, and may free them at any time. In a pool that
    outlives every graph that uses them, both are harmless."""

    def __init__(self, device: int) -> None:
        self.pool = _unreleased.pop(device) if device in _unreleased else MemoryPool(device)
        weakref.finalize(self, release_workspaces, device, self.pool).atexit = False


_workspaces = weakref.WeakValueDictionary[int, Workspaces]()
_unreleased: dict[int, MemoryPool] = {}


def release_workspaces(device: int, pool: MemoryPool) -> None:
    """PyTorch can only free those of all streams, and a graph of the user's may rely on one."""
    is_relied_on = any(issubclass(type(each), torch.cuda.CUDAGraph) for each in gc.get_objects())
    if is_relied_on or cuda.free_blas_workspaces is None:
        _unreleased[device] = pool
        return
    with other_threads.capturing:
        cuda.free_blas_workspaces()


class GraphPool:
    def __init__(self, device: int, stream: int) -> None:
        self._device = device
        self._stream = torch.cuda.ExternalStream(stream, device)
        self._pool: MemoryPool | None = None
        self._workspaces: Workspaces | None = None

    def run(self, calls_libraries: bool, work: Callable[[], None]) -> int:
        if not cuda.allocator_has_pools():
            return Outcome.FAILED
        outcome = Outcome.NOT_NOW

        def capture() -> None:
            nonlocal outcome
            if not other_threads.could_disturb():
                outcome = self._capture(calls_libraries, work)

        lock = other_threads.capturing
        try:
            _core.run_inside([(functools.partial(lock.acquire, False), lock.release)], capture)
        except Exception as error:  # If it is not due to the capture, the plain run raises it.
            if isinstance(error, _core.InternalError) or is_from_signal_handler(error):
                raise
            log.info("a part of a graph runs without a CUDA graph: %s", error)
            return Outcome.NOT_NOW if isinstance(error, torch.OutOfMemoryError) else Outcome.FAILED
        return outcome

    def _capture(self, calls_libraries: bool, work: Callable[[], None]) -> Outcome:
        self._pool = self._pool or MemoryPool(self._device)
        if calls_libraries:
            self._provide_workspaces()
        retries = allocation_retries(self._device)
        self._run_in(self._pool, work)
        # An allocator that runs short frees cached blocks, perhaps one that was just captured.
        return Outcome.DONE if allocation_retries(self._device) == retries else Outcome.NOT_NOW

    def _run_in(self, pool: MemoryPool, work: Callable[[], None]) -> None:
        steps = [cuda.on_stream(self._stream), *cuda.allocating_in(self._device, pool.id)]
        _core.run_inside(steps, work)

    def _provide_workspaces(self) -> None:
        self._workspaces = _workspaces.get(self._device) or Workspaces(self._device)
        _workspaces[self._device] = self._workspaces
        callers = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(callers)
        self._run_in(self._workspaces.pool, lambda: use_both_blas_libraries(self._device))
        callers.wait_stream(self._stream)


def allocation_retries(device: int) -> int:
    return torch.cuda.memory_stats_as_nested_dict(device)["num_alloc_retries"]


def is_from_signal_handler(error: Exception) -> bool:
    """A handler is given the frame that it interrupts, which is also the one that calls it."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in frame.f_locals.values():
            given = value if type(value) is tuple else (value,)
            if frame.f_back is not None and any(each is frame.f_back for each in given):
                return True
    return False


def use_both_blas_libraries(device: int) -> None:
    """A matmul with a bias goes to cuBLASLt, and one without to cuBLAS."""
    square = torch.zeros(16, 16, dtype=torch.float32, device=torch.device("cuda", device))
    torch.addmm(square[0], square, square).mm(square)


@functools.cache
def expect_capture(device: int) -> None:
    """Loading those kernels takes a while, which a first call can afford and a later one not."""
    with _torch.outside_tracing():
        use_both_blas_libraries(device)
