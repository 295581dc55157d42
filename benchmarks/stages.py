"""Where Fusewire's own time goes in a first call. Each workload has a new process and no cache.

python stages.py suites/models.py --limit 2
"""

import argparse
import multiprocessing
import os
import runpy
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable

import torch

import fusewire
from measure import compiled, make_step
from workload import Target


def seconds_by_stage(job: tuple[str, int, str]) -> dict[str, float]:
    suite, place, device = job
    with torch.device(device):
        work = runpy.run_path(suite)["WORKLOADS"][place](Target(device))
    return stages_of(lambda: make_step(work, compiled(work, "fusewire"))())


def stages_of(first_call: Callable[[], object]) -> dict[str, float]:
    """The seconds of each stage, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache, fusewire.explain() as report:
        os.environ["FUSEWIRE_CACHE_DIR"] = cache
        first_call()
    totals: dict[str, float] = defaultdict(float)
    for graph in report.to_dict()["graphs"]:
        for stage, seconds in graph["seconds"].items():
            totals[stage] += seconds
    return totals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", help="a module that lists WORKLOADS")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--limit", type=float, default=float("inf"), help="seconds a workload")
    parser.add_argument("--processes", type=int, default=1, help="workloads at one time")
    args = parser.parse_args()

    builds = runpy.run_path(args.suite)["WORKLOADS"]
    jobs = [(args.suite, place, args.device) for place in range(len(builds))]
    longest = 0.0
    with multiprocessing.get_context("spawn").Pool(args.processes, maxtasksperchild=1) as pool:
        for build, stages in zip(builds, pool.imap(seconds_by_stage, jobs), strict=True):
            parts = " ".join(f"{stage}={seconds:.2f}" for stage, seconds in stages.items())
            print(f"{build.__name__:26} {sum(stages.values()):5.2f} s  {parts}", flush=True)
            longest = max(longest, sum(stages.values()))
    return int(longest > args.limit)


if __name__ == "__main__":
    sys.exit(main())
