"""Warmed-up steps: workloads compile side by side, and each is timed alone."""

import argparse
import contextlib
import gc
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar
from unittest import mock

import torch

import timing
from backends import compiled, reported
from steps import Row, Step, Trial, distance, failure, make_step, on_new_inputs, worst
from workers import Job, Pool, note
from workload import Entry, Skipped, Workload

Result = TypeVar("Result")


def let_inductor_tune_alone(pool: Pool) -> None:
    """Inductor then chooses its kernels as it would on an idle GPU."""
    from torch._inductor.runtime.benchmarking import benchmarker

    unlocked = benchmarker.benchmark_gpu

    def locked(*args: Any, **kwargs: Any) -> Any:
        brief = {"memory_warmup_iters": 10, "benchmark_iters": 20, "max_benchmark_duration": 5}
        # A choice that is being timed may tune its own kernels, and would wait for this lock.
        with pool.alone(pause=False), mock.patch.object(benchmarker, "benchmark_gpu", unlocked):
            return unlocked(*args, **kwargs | brief)

    benchmarker.benchmark_gpu = locked  # type: ignore[method-assign]


def when_there_is_room(job: Callable[..., Result], *args: Any) -> Result:
    """Other workers may hold the GPU's memory for a while."""
    for _ in range(12):
        with contextlib.suppress(torch.OutOfMemoryError):
            return job(*args)
        note("waits for memory")
        gc.collect()
        torch.cuda.empty_cache()
        time.sleep(3)
    return job(*args)


def warm_up(trial: Trial, backend: str, dynamic: bool) -> tuple[Row, Callable[..., Any], Step]:
    work = trial.from_the_start()
    fn = compiled(work, backend, dynamic)
    step = make_step(work, fn)
    with reported(backend) as row:
        got, row["crowded_first_s"] = timing.timed(step)
    row.pop("stages", None)  # They mean little on crowded cores and with any state of the cache.
    return row | trial.check(work, step, got), fn, step


def take_turns(steps: dict[str, Step], args: argparse.Namespace, pool: Pool) -> dict[str, Row]:
    with pool.alone(pause=True):
        taken = timing.wall_ms(steps, args.rounds)
        torch.cuda.empty_cache()
    rows: dict[str, Row] = {
        backend: {"ms": statistics.median(ms), "rounds_ms": ms} for backend, ms in taken.items()
    }
    if args.device != "cuda":
        return rows
    timing.profiled(lambda: None)  # The profiler starts slowly, and leaves later launches slower.
    with pool.alone(pause=True):
        copy_gb_s = timing.copy_gb_s()
        for backend, step in steps.items():
            rows[backend] |= {"peak_mib": timing.peak_mib(step), "copy_gb_s": copy_gb_s}
        profiles = timing.in_turns(steps, timing.profiled, args.profiles)
        torch.cuda.empty_cache()
    for backend, own in profiles.items():
        times = sorted(map(timing.busy_time, own), key=lambda row: row["gpu_ms"])
        rows[backend] |= times[len(times) // 2]
    return rows


def rates(work: Workload, row: Row) -> Row:
    busy_ms, found = row.get("gpu_ms") or row["ms"], {}
    if work.floor_bytes:
        found["gb_s"] = work.floor_bytes / 1e6 / busy_ms
        if "copy_gb_s" in row:
            found["copy_share"] = work.floor_bytes / 1e6 / row["ms"] / row["copy_gb_s"]
    if work.flops:
        found["tflop_s"] = work.flops / 1e9 / busy_ms
    return found


def check_again(
    other: Workload, want: Any, backend: str, fn: Callable[..., Any], step: Step
) -> Row:
    got = make_step(other, fn)()
    if ":" not in backend:  # In the default mode a result must outlive the next call.
        step()
    return distance(other, got, want)


def race(entry: Entry, args: argparse.Namespace, pool: Pool) -> dict[str, Row]:
    torch.compiler.reset()
    trial = when_there_is_room(Trial, entry.build, args.device)
    work = trial.work
    rows: dict[str, Row] = {}
    fns: dict[str, Callable[..., Any]] = {}
    steps: dict[str, Step] = {}
    for backend in dict.fromkeys([*args.backends, *(work.peers if args.peers else ())]):
        torch.cuda.empty_cache()
        note(f"starts {backend} on {entry.name}")
        try:
            warmed = when_there_is_room(warm_up, trial, backend, args.dynamic)
            rows[backend], fns[backend], steps[backend] = warmed
        except Exception as error:  # One backend's failure must not hide the others.
            rows[backend] = failure(error)
    del trial
    torch.cuda.empty_cache()
    for backend, row in when_there_is_room(take_turns, steps, args, pool).items():
        rows[backend] |= row | rates(work, row)
    if work.state:
        return rows
    # New inputs come last, because they can change how a CUDA graph is replayed.
    other, want = when_there_is_room(on_new_inputs, work, entry.build, args.device)
    for backend, step in steps.items():
        try:
            errors = when_there_is_room(check_again, other, want, backend, fns[backend], step)
            rows[backend] |= worst(rows[backend], errors)
        except Exception as error:
            rows[backend] = failure(error)
    return rows


def work_through(entries: list[Entry], args: argparse.Namespace, pool: Pool) -> None:
    if args.device == "cuda":
        let_inductor_tune_alone(pool)
    for entry in entries:
        try:
            rows = race(entry, args, pool)
        except Skipped as reason:
            rows = {backend: {"skipped": str(reason)} for backend in args.backends}
        except Exception as error:  # One workload's failure must not hide the others.
            rows = dict.fromkeys(args.backends, failure(error))
        pool.leave(entry.name, rows)
        gc.collect()
        torch.cuda.empty_cache()


def measure(
    entries: list[Entry], args: argparse.Namespace, pool: Pool
) -> Iterator[tuple[Entry, str, Row]]:
    import torch._inductor.compile_fx  # noqa: F401  Forked workers share this slow import.

    batches = [entries[i : i + args.batch] for i in range(0, len(entries), args.batch)]
    while batches:
        jobs = {Job(b[0].name, partial(work_through, b, args, pool)): b for b in batches}
        batches = []
        for job, cause in pool.run(list(jobs), "fork"):
            for done, entry in enumerate(jobs[job], 1):
                rows = pool.collect(entry.name)
                failed = {backend: {"failed": cause} for backend in args.backends}
                for backend, row in (rows or failed).items():
                    yield entry, backend, row
                if not rows and (rest := jobs[job][done:]):  # They never started.
                    batches.append(rest)
                    break
