"""What the executor calls around a launch that is profiled, timed or checked."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from fusewire import _torch
from fusewire._graph import CPU

# These constants mirror Host::Watcher in src/runtime/host.h.
NO_WATCHER, PROFILER, STOPWATCH = range(3)
# The GPU spins for so long, so that the host's time to launch is not counted.
CYCLES_OF_HEAD_START = 400_000
BYTES_TO_COPY = 256 << 20


class Timing(NamedTuple):
    seconds: float
    device: int
    host_seconds: float = 0  # The host takes so long to launch it on a GPU.


class Stopwatch:
    """The best time of each launch, by its site."""

    def __init__(self) -> None:
        self.timings: dict[tuple[int, int], Timing] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        _stopwatches.append(self)
        try:
            yield
        finally:
            _stopwatches.remove(self)


_stopwatches: list[Stopwatch] = []


def watcher() -> int:
    return STOPWATCH if _stopwatches else PROFILER if _torch.is_profiling() else NO_WATCHER


def is_capturing(device: int) -> bool:
    return device != CPU and torch.cuda.is_current_stream_capturing()


def on_the_host(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def timing_of(work: Callable[[], Any], device: int) -> Timing:
    if device == CPU:
        return Timing(on_the_host(work), device)
    with torch.cuda.device(device):
        begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        _torch.spin_on_gpu(CYCLES_OF_HEAD_START)
        begin.record()
        host_seconds = on_the_host(work)
        end.record()
        end.synchronize()
    return Timing(begin.elapsed_time(end) / 1e3, device, host_seconds)


def run_watched(label: str, site: tuple[int, int], device: int, work: Callable[[], None]) -> None:
    with _torch.profiled_range(label):
        if not _stopwatches or is_capturing(device):
            return work()
        timing = timing_of(work, device)
    for stopwatch in tuple(_stopwatches):
        stopwatch.timings[site] = Timing(*map(min, timing, stopwatch.timings.get(site, timing)))  # type: ignore[arg-type]


@functools.cache
def bytes_copied_per_second(device: int) -> float:
    """The bandwidth of a copy, counting bytes read and bytes written."""
    where = "cpu" if device == CPU else f"cuda:{device}"
    source, target = torch.ones(2, BYTES_TO_COPY // 4, dtype=torch.int32, device=where)
    best = min(timing_of(lambda: target.copy_(source), device) for _ in range(5))
    return 2 * BYTES_TO_COPY / best.seconds


def synchronize(device: int) -> str:
    try:
        if not is_capturing(device):
            torch.cuda.current_stream(device).synchronize()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return ""


def describe_non_finite(tensor: torch.Tensor) -> str:
    # The 8-bit floats have no isfinite.
    values = tensor.detach().float() if tensor.element_size() == 1 else tensor.detach()
    is_bad = ~values.isfinite()
    if not is_bad.any():
        return ""
    first = [int(i) for i in torch.unravel_index(is_bad.flatten().byte().argmax(), values.shape)]
    nans = int(values.isnan().sum())
    return (
        f"{nans} NaN and {int(is_bad.sum()) - nans} infinite values in a result of shape "
        f"{list(values.shape)}, the first at {first}"
    )


def copy_to_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True)


def save(values: list[Any], path: bytes) -> None:
    with open(os.fsdecode(path), "wb") as file:
        torch.save(values, file)
