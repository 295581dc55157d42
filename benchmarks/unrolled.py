"""How the backend's time grows with the steps of a Python loop that tracing unrolls.

python unrolled.py --steps 100 1000

It fails if the time grows more than 1.5 times as fast as the steps. Each compile has a new process
and no cache. PyTorch's tracing is not counted.
"""

import argparse
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from backends import reported
from first_calls import use_caches_in

MOST_EXCESS = 1.5


@dataclass(frozen=True)
class Program:
    fn: Callable[[Tensor], Tensor]
    x: Tensor
    dynamic: bool = False


def row_writes(steps: int) -> Program:
    def fn(x: Tensor) -> Tensor:
        out = torch.zeros_like(x)
        for i in range(1, steps):
            out[i] = torch.tanh(out[i - 1] + x[i])
        return out

    return Program(fn, torch.randn(steps, 64))


def reflected_stencil(steps: int) -> Program:
    def fn(x: Tensor) -> Tensor:
        for _ in range(steps):
            padded = F.pad(x, (1, 1), mode="reflect")
            x = (padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]) / 3
        return x

    return Program(fn, torch.randn(8, 100), dynamic=True)


def chain_backward(steps: int) -> Program:
    def fn(x: Tensor) -> Tensor:
        for _ in range(steps):
            x = torch.sin(x) + x / 2
        return x

    return Program(fn, torch.randn(32, 64, requires_grad=True))


def stacked_slices(steps: int) -> Program:
    def fn(x: Tensor) -> Tensor:
        return torch.stack([torch.tanh(x[i] * 2) for i in range(steps)])

    return Program(fn, torch.randn(steps, 64))


PROGRAMS = {f.__name__: f for f in (row_writes, reflected_stencil, chain_backward, stacked_slices)}


def seconds_by_stage(job: tuple[str, int, str]) -> dict[str, float]:
    name, steps, device = job
    with torch.device(device):
        program = PROGRAMS[name](steps)
    with tempfile.TemporaryDirectory() as caches, reported("fusewire") as fields:
        use_caches_in(caches)
        result = torch.compile(program.fn, backend="fusewire", dynamic=program.dynamic)(program.x)
        if result.requires_grad:
            torch.autograd.grad(result.sum(), program.x)
    return fields["stages"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--steps", nargs=2, type=int, default=[100, 1000])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    few, many = args.steps
    limit = MOST_EXCESS * many / few
    worst = 0.0
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in args.programs:
            totals = []
            for steps in (few, many):
                stages = pool.apply(seconds_by_stage, [(name, steps, args.device)])
                totals.append(sum(stages.values()))
                parts = " ".join(f"{stage}={seconds:.2f}" for stage, seconds in stages.items())
                print(f"{name:18} {steps:5} steps {totals[-1]:6.2f} s  {parts}", flush=True)
            worst = max(worst, totals[1] / totals[0])
            print(f"{name:18} {totals[1] / totals[0]:.1f} times, of at most {limit:g}", flush=True)
    return int(worst > limit)


if __name__ == "__main__":
    sys.exit(main())
