"""Wall time, the GPU's busy time and memory of a step."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch

Call = Callable[[], object]
Name = TypeVar("Name")
Result = TypeVar("Result")

MIB = 2**20
SECONDS_A_TURN = 0.04
PROFILED_STEPS = 3
COPIED_BYTES = 1 << 30
# A kernel's kind is the first whose pattern is found in its name.
KINDS = {
    "generated": r"^(triton_|fw_)",
    "attention": r"flash|fmha|sdpa|attention",
    "convolution": r"conv(?!ert)|fprop|dgrad|wgrad|cudnn",
    "matmul": r"nvjet|gemm|gemv|cutlass|xmma|cublas",
    "other": r"",
}
LIBRARY_KINDS = ("attention", "convolution", "matmul")


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def timed(call: Callable[[], Result]) -> tuple[Result, float]:
    synchronize()
    start = time.perf_counter()
    result = call()
    synchronize()
    return result, time.perf_counter() - start


def seconds(step: Call, count: int = 1) -> float:
    """The mean of `count` calls that follow each other with no wait."""

    def batch() -> None:
        for _ in range(count):
            step()

    return timed(batch)[1] / count


def in_turns(
    steps: Mapping[Name, Call], measure: Callable[[Call], Result], rounds: int
) -> dict[Name, list[Result]]:
    """Each round measures every step once, so that a machine's drift hits them all alike."""
    taken = [{name: measure(step) for name, step in steps.items()} for _ in range(rounds)]
    return {name: [one[name] for one in taken] for name in steps}


def wall_ms(steps: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    counts = {step: max(1, int(SECONDS_A_TURN / seconds(step))) for step in steps.values()}
    return in_turns(steps, lambda step: 1e3 * seconds(step, counts[step]), rounds)


def profiled(step: Call) -> torch.profiler.profile:
    """Reading a profile is slow, so that is left until others may use the GPU again."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds(step, PROFILED_STEPS)
    return profile


def without_overlaps(spans: list[tuple[float, float, str]]) -> list[tuple[str, float]]:
    """The length of each named span. What two have in common counts for the first."""
    lengths, reached = [], 0.0
    for start, end, name in sorted(spans):
        lengths.append((name, max(0.0, end - max(reached, start))))
        reached = max(reached, end)
    return lengths


def launches_ms(profile: Any) -> list[tuple[str, float]]:
    """Each launch's name, and what it adds to the busy time of a mean step."""
    events = [e for e in profile.events() if e.device_type.name == "CUDA"]
    spans = [(e.time_range.start, e.time_range.end, e.name) for e in events]
    return [(name, us / (1e3 * PROFILED_STEPS)) for name, us in without_overlaps(spans)]


def busy_time(profile: Any) -> dict[str, Any]:
    launches = launches_ms(profile)
    kernels: dict[str, float] = defaultdict(float)
    kinds = dict.fromkeys(KINDS, 0.0)
    for name, ms in launches:
        kernels[name] += ms
    for name, ms in kernels.items():
        kinds[next(kind for kind, marks in KINDS.items() if re.search(marks, name.lower()))] += ms
    longest = sorted(kernels.items(), key=lambda kernel: -kernel[1])[:8]
    return {
        "gpu_ms": sum(kernels.values()),
        "library_ms": sum(kinds[kind] for kind in LIBRARY_KINDS),
        "launches": len(launches) // PROFILED_STEPS,
        "kinds": {kind: round(ms, 3) for kind, ms in kinds.items() if ms},
        "top": [(name[:90], round(ms, 3)) for name, ms in longest],
    }


def peak_mib(step: Call, held: int | None = None) -> float:
    """The peak above `held` bytes, which by default are those allocated before the step."""
    held = torch.cuda.memory_allocated() if held is None else held
    torch.cuda.reset_peak_memory_stats()
    step()
    return (torch.cuda.max_memory_allocated() - held) / MIB


def copy_gb_s() -> float:
    source, target = torch.empty(2, COPIED_BYTES, dtype=torch.uint8, device="cuda")
    return 2e-9 * COPIED_BYTES / min(seconds(lambda: target.copy_(source), 20) for _ in range(2))
