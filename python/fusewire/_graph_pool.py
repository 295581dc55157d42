"""PyTorch's side of capturing a CUDA graph: a stream to launch on, and memory for it alone."""

import functools
import logging
import weakref
from collections.abc import Callable
from enum import IntEnum

import torch

from fusewire import _core, _torch

log = logging.getLogger("fusewire")


class Outcome(IntEnum):
    """It mirrors Host::Outcome in src/runtime/host.h."""

    DONE = 0
    FAILED = 1
    NOT_NOW = 2


class GraphPool:
    def __init__(self, device: int, stream: int) -> None:
        self._device = device
        self._stream = torch.cuda.ExternalStream(stream, device)
        self._id = None
        if _torch.allocator_has_pools():
            self._id = _torch.new_pool(device)
            weakref.finalize(self, _torch.release_pool, device, self._id).atexit = False

    def run(self, calls_libraries: bool, work: Callable[[], None]) -> int:
        if self._id is None:
            return Outcome.FAILED
        try:
            with _torch.device_synchronization_held_back() as is_held_back:
                if not is_held_back:
                    return Outcome.NOT_NOW
                if calls_libraries:
                    self._provide_workspaces()
                with torch.cuda.stream(self._stream), _torch.allocating_in(self._device, self._id):
                    work()
        except _core.InternalError:
            raise
        except Exception as error:  # If it is not due to the capture, the plain run raises it.
            log.info("a part of a graph runs without a CUDA graph: %s", error)
            return Outcome.NOT_NOW if isinstance(error, torch.OutOfMemoryError) else Outcome.FAILED
        return Outcome.DONE

    def _provide_workspaces(self) -> None:
        """PyTorch keeps cuBLAS's workspaces for a stream longer than any graph, and may free them
        at any time. In a pool that is never released, both are harmless."""
        callers = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(callers)
        pool = lasting_pool(self._device)
        with torch.cuda.stream(self._stream), _torch.allocating_in(self._device, pool):
            use_both_blas_libraries(self._device)
        callers.wait_stream(self._stream)


def use_both_blas_libraries(device: int) -> None:
    """A product with a bias goes to cuBLASLt, and one without to cuBLAS."""
    square = torch.zeros(16, 16, dtype=torch.float32, device=torch.device("cuda", device))
    torch.addmm(square[0], square, square).mm(square)


@functools.cache
def expect_capture(device: int) -> None:
    """Loading those kernels takes a while, which a first call can afford and a later one not."""
    with _torch.outside_tracing():
        use_both_blas_libraries(device)


@functools.cache
def lasting_pool(device: int) -> tuple[int, int]:
    return _torch.new_pool(device)
