"""Measures each pattern's share of the GPU's copy bandwidth, over widths, rows and dtypes.

    python -m bandwidth.run rows.jsonl --backends inductor,fusewire --patterns softmax,gather

Workers compile side by side, and take turns on the GPU.
"""

import argparse
import json
import multiprocessing
import os
import warnings
from dataclasses import asdict
from multiprocessing.synchronize import Lock
from typing import Any

import torch
from torch._dynamo.callback import CallbackArgs, CallbackTrigger, callback_handler

import timing
from backends import compiled
from bandwidth.patterns import FEW_ROWS, PATTERNS, POINTS, Point
from steps import Row, distance, failure, make_step

# Inductor's other kinds of compilation time kernels, and so need the GPU to themselves.
LEAVE_THE_GPU = (CallbackTrigger.DYNAMO, CallbackTrigger.LAZY_BACKWARD)

gpu_turn: Lock


def start_worker(lock: Lock) -> None:
    def leave(compilation: CallbackArgs) -> None:
        if compilation.callback_trigger in LEAVE_THE_GPU:
            torch.cuda.synchronize()
            lock.release()

    def come_back(compilation: CallbackArgs) -> None:
        if compilation.callback_trigger in LEAVE_THE_GPU:
            lock.acquire()

    global gpu_turn
    gpu_turn = lock
    callback_handler.register_start_callback(leave)
    callback_handler.register_end_callback(come_back)
    warnings.simplefilter("ignore")
    # Starting CUDA and the profiler is slow, and need not hold up the others.
    timing.profiled(lambda: torch.zeros(1, device="cuda"))


def copy_gb_s() -> float:
    with gpu_turn:
        return timing.copy_gb_s()


def measure_point(point: Point, backend: str) -> Row:
    torch.manual_seed(0)
    with torch.device("cuda"):
        work = PATTERNS[point.pattern](point)
    step = make_step(work, compiled(work, backend))
    errors = distance(work, step(), make_step(work, work.fn)())
    timing.synchronize()
    return {"bytes": work.floor_bytes} | errors | timing.busy_time(timing.profiled(step))


def row_for(job: tuple[Point, str]) -> Row:
    point, backend = job
    torch._dynamo.reset_code_caches()
    with gpu_turn:
        try:
            row = measure_point(point, backend)
        except Exception as error:  # one failing point must not hide the others
            row = failure(error)
    return asdict(point) | {"backend": backend} | row


def chosen_points(args: argparse.Namespace) -> list[Point]:
    def passes(value: Any, listed: str | None) -> bool:
        return listed is None or str(value) in listed.split(",")

    return [
        point
        for point in POINTS
        if passes(point.pattern, args.patterns)
        and passes(point.dtype, args.dtypes)
        and passes(point.width, args.widths)
        and passes("few" if point.rows == FEW_ROWS else "many", args.rows)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", help="the file to write")
    parser.add_argument("--backends", default="inductor,fusewire")
    parser.add_argument("--patterns", help=f"some of {','.join(PATTERNS)}")
    parser.add_argument("--dtypes", help="bfloat16 or float32")
    parser.add_argument("--widths", help="comma-separated")
    parser.add_argument("--rows", help="few or many")
    parser.add_argument("--workers", type=int, default=min(14, len(os.sched_getaffinity(0))))
    args = parser.parse_args()
    jobs = [(point, name) for point in chosen_points(args) for name in args.backends.split(",")]
    if not jobs:
        parser.error("no point matches these filters")
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a GPU")

    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    with (
        context.Pool(args.workers, start_worker, [context.Lock()]) as pool,
        open(args.json, "w") as out,
    ):
        rows = list(pool.imap_unordered(row_for, jobs))
        # Last, because a worker that is starting takes the GPU out of turn.
        copy = {"copy_gb_s": max(pool.apply(copy_gb_s) for _ in range(3))}
        out.writelines(json.dumps(row | copy) + "\n" for row in rows)


if __name__ == "__main__":
    main()
