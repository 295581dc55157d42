"""Times two backends in one process, taking turns, so that a machine's drift hits both alike.

python turns.py suites/calls.py --backends inductor,fusewire
"""

import argparse
import math
import runpy
import statistics
from collections.abc import Callable

import torch

from measure import Step, compiled, gpu_profile, make_step, mean_seconds
from workload import Target, Workload

SECONDS_A_TURN = 0.01


def microseconds(step: Step, device: str, calls: int = 1) -> float:
    sync = torch.cuda.synchronize if device == "cuda" else lambda: None
    return 1e6 * mean_seconds(step, sync, calls)


def compare(build: Callable[[Target], Workload], args: argparse.Namespace) -> str:
    with torch.device(args.device):
        work = build(Target(args.device))
    steps = [make_step(work, compiled(work, name)) for name in args.backends.split(",")]
    for step in steps:
        step()
    fastest = min(microseconds(step, args.device) for step in 2 * steps)
    calls = math.ceil(1e6 * SECONDS_A_TURN / fastest)

    def turn(step: Step) -> float:
        if args.metric == "gpu_ms":
            return 1e3 * float(gpu_profile(step)["gpu_ms"])
        return microseconds(step, args.device, calls)

    rounds = [[turn(step) for step in steps] for _ in range(args.rounds)]
    peer, ours = map(statistics.median, zip(*rounds, strict=True))
    ratios = [first / second for first, second in rounds]
    won = sum(ratio > 1 for ratio in ratios)
    return f"{peer:9.1f} µs {ours:9.1f} µs  ratio {statistics.median(ratios):.3f}  won {won}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", help="a module that lists WORKLOADS")
    parser.add_argument("--backends", default="inductor,fusewire", help="the peer, then ours")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--metric", choices=["ms", "gpu_ms"], default="ms")
    args = parser.parse_args()
    if args.metric == "gpu_ms" and args.device != "cuda":
        parser.error("gpu_ms needs a GPU")
    for build in runpy.run_path(args.suite)["WORKLOADS"]:
        print(f"{build.__name__:26} {compare(build, args)} of {args.rounds}", flush=True)


if __name__ == "__main__":
    main()
