"""First calls with empty and with filled caches, each in a new process that runs alone."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from functools import partial

import torch

import timing
from backends import compiled, reported
from steps import Row, Trial, failure, make_step, worst
from workers import Job, Pool
from workload import Builder, Entry, choose

CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "FUSEWIRE_CACHE_DIR", "CUDA_CACHE_PATH")
WITHOUT_A_CACHE = ("eager", "trace")


def use_caches_in(folder: str) -> None:
    os.environ.update({name: f"{folder}/{name}" for name in CACHES})


def first_call(build: Builder, backend: str, args: argparse.Namespace) -> Row:
    """The trial runs eagerly first, so loading PyTorch's own libraries does not count."""
    gpu = args.device == "cuda"
    trial = Trial(build, args.device)
    work = trial.from_the_start()
    step = make_step(work, compiled(work, backend, args.dynamic))
    if gpu:
        torch.cuda.empty_cache()
        allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    with reported(backend) as row:
        got, row["first_s"] = timing.timed(step)
    row |= trial.check(work, step, got)
    if "stages" in row:
        row["own_s"] = sum(row["stages"].values())
    if gpu:  # This process has one backend, so what that keeps between steps can be counted too.
        torch.cuda.empty_cache()
        row["footprint_mib"] = timing.peak_mib(step, allocated)
        row["reserved_mib"] = (torch.cuda.max_memory_reserved() - reserved) / timing.MIB
    return row


def in_this_process(
    suite: str, name: str, backend: str, caches: str, args: argparse.Namespace, pool: Pool
) -> None:
    use_caches_in(caches)
    try:
        (entry,) = choose([suite], name)
        row = first_call(entry.build, backend, args)
    except Exception as error:  # The row names the cause, and the other workloads still run.
        row = failure(error)
    pool.leave(name, row)


def cold_and_warm(entry: Entry, backend: str, args: argparse.Namespace, pool: Pool) -> Row:
    def in_a_new_process(caches: str) -> Row:
        call = partial(in_this_process, entry.suite, entry.name, backend, caches, args, pool)
        ((_, cause),) = pool.run([Job(entry.name, call)], "spawn")
        return pool.collect(entry.name) or {"failed": cause}

    with tempfile.TemporaryDirectory() as caches:
        cold = in_a_new_process(caches)
        if "failed" in cold or backend in WITHOUT_A_CACHE:
            return cold
        warm = in_a_new_process(caches)
    if "failed" in warm:
        return {"failed": f"with filled caches, {warm['failed']}"}
    return cold | {"warm_s": warm["first_s"]} | worst(cold, warm)


def measure(
    entries: list[Entry], args: argparse.Namespace, pool: Pool
) -> Iterator[tuple[Entry, str, Row]]:
    for entry in entries:
        for backend in args.backends:
            yield entry, backend, cold_and_warm(entry, backend, args, pool)
