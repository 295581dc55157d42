"""Sets what the compiler predicts beside what a GPU measures: kernel times and the peak of memory.

python estimates.py suites/memory_bound.py
"""

import argparse
import re
from collections import defaultdict
from typing import Any

import torch

import fusewire
from backends import compiled
from steps import Step, make_step
from timing import MIB, launches_ms, peak_mib, profiled
from workload import Builder, built, choose


def planned_peak(graphs: list[dict[str, Any]]) -> int:
    """The graphs are listed as they first ran, and each leaves its outputs to the next."""
    held = peak = 0
    for graph in graphs:
        held -= graph["donated_bytes"]
        peak = max(peak, held + graph["peak_bytes"])
        held += graph["output_bytes"]
    return peak


def measured_microseconds(step: Step) -> dict[str, float]:
    """By kernel, for a whole step. Further launches count with their first."""
    times: dict[str, float] = defaultdict(float)
    for name, ms in launches_ms(profiled(step)):
        times[re.sub(r"_step\d+$", "", name)] += 1e3 * ms
    return times


def compare(build: Builder) -> None:
    work = built(build, "cuda")
    step = make_step(work, compiled(work, "fusewire"))
    with fusewire.explain() as report:
        step()
    graphs = report.to_dict()["graphs"]
    planned, measured = planned_peak(graphs) / MIB, peak_mib(step)
    print(f"{build.__name__}: peak planned {planned:.0f} MiB, measured {measured:.0f} MiB")

    runs = defaultdict(list)
    for kernel in (kernel for graph in graphs for kernel in graph["kernels"]):
        runs[kernel["name"]].append(kernel)
    times = measured_microseconds(step)
    for name, kernels in runs.items():
        predicted = 1e6 * sum(kernel["estimated_seconds"] for kernel in kernels)
        spilled = max(kernel["spilled_bytes"] for kernel in kernels)
        print(
            f"  {len(kernels):3} x predicted {predicted / len(kernels):7.1f} us, measured "
            f"{times[name] / len(kernels):7.1f} us, spills {spilled} B: {name} "
            f"({kernels[0]['tiling']})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", help="a module that lists WORKLOADS")
    parser.add_argument("--only", help="workload names, comma-separated")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("it needs a GPU")
    try:
        entries = choose([args.suite], args.only)
    except ValueError as error:
        parser.error(str(error))
    for entry in entries:
        compare(entry.build)


if __name__ == "__main__":
    main()
