"""First calls with empty and with filled caches, each in a new process that runs alone."""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

import timing
from backends import compiled, reported, settings_of
from steps import Row, Trial, failure, make_step, worst
from workers import Job, Pool
from workload import Builder, Entry, Workload, built, choose

CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "FUSEWIRE_CACHE_DIR", "CUDA_CACHE_PATH")
WITHOUT_A_CACHE = ("eager", "trace")


def use_caches_in(folder: str) -> None:
    os.environ.update({name: f"{folder}/{name}" for name in CACHES})


def call_with(fn: Callable[..., Any], *args: Any) -> Any:
    return fn(*args)


def save(build: Builder, backend: str, args: argparse.Namespace, file: str) -> Row:
    """Dynamo cannot save all its guards on a library's model, so only those on tensors stay."""
    work, settings = built(build, args.device), settings_of(backend)
    if not work.fullgraph:
        return {"skipped": "it does not trace whole"}
    options = {"guard_filter_fn": torch.compiler.keep_tensor_guards_unsafe}
    settings["options"] = settings.get("options", {}) | options
    with torch.set_grad_enabled(work.train), torch._dynamo.config.patch(enable_aot_compile=True):
        function: Any = torch.compile(call_with, dynamic=args.dynamic, fullgraph=True, **settings)
        function.aot_compile(((work.fn, *work.args), {})).save_compiled_function(file)
    return {"saved_mib": os.path.getsize(file) / timing.MIB}


def loaded(work: Workload, file: str) -> Callable[..., Any]:
    """The first call loads it."""

    @cache
    def function() -> Any:
        with open(file, "rb") as saved:
            return torch.compiler.load_compiled_function(saved)

    return lambda *args: function()(work.fn, *args)


def first_call(build: Builder, backend: str, args: argparse.Namespace, file: str = "") -> Row:
    """The trial runs eagerly first, so loading PyTorch's own libraries does not count."""
    gpu = args.device == "cuda"
    trial = Trial(build, args.device)
    work = trial.from_the_start()
    # Both routes pay for these imports, and so neither's first call counts them.
    function, setup_seconds = timing.timed(lambda: compiled(work, backend, args.dynamic))
    step = make_step(work, loaded(work, file) if file else function)
    if gpu:
        torch.cuda.empty_cache()
        allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    with reported(backend) as row:
        got, row["first_s"] = timing.timed(step)
    row |= trial.check(work, step, got) | {"setup_s": setup_seconds}
    if "stages" in row:
        row["own_s"] = sum(row["stages"].values())
    if gpu:  # This process has one backend, so what that keeps between steps can be counted too.
        torch.cuda.empty_cache()
        row["footprint_mib"] = timing.peak_mib(step, allocated)
        row["reserved_mib"] = (torch.cuda.max_memory_reserved() - reserved) / timing.MIB
    return row


def in_this_process(
    task: Callable[..., Row],
    suite: str,
    name: str,
    backend: str,
    caches: str,
    args: argparse.Namespace,
    pool: Pool,
) -> None:
    use_caches_in(caches)
    try:
        (entry,) = choose([suite], name)
        row = task(entry.build, backend, args)
    except Exception as error:  # The row names the cause, and the other workloads still run.
        row = failure(error)
    pool.leave(name, row)


def cold_and_warm(entry: Entry, backend: str, args: argparse.Namespace, pool: Pool) -> Row:
    def in_a_new_process(caches: str, task: Callable[..., Row] = first_call) -> Row:
        call = partial(in_this_process, task, entry.suite, entry.name, backend, caches, args, pool)
        ((_, cause),) = pool.run([Job(entry.name, call)], "spawn")
        return pool.collect(entry.name) or {"failed": cause}

    with tempfile.TemporaryDirectory() as caches:
        cold = in_a_new_process(caches)
        if "failed" in cold or backend in WITHOUT_A_CACHE:
            return cold
        warm = in_a_new_process(caches)
        if "failed" in warm:
            return {"failed": f"with filled caches, {warm['failed']}"}
        row = cold | {"warm_s": warm["first_s"]} | worst(cold, warm)
        if not args.saved:
            return row
        file = f"{caches}/saved.bin"
        saved = in_a_new_process(caches, partial(save, file=file))
        if "skipped" in saved:
            return row
        if "failed" not in saved:
            saved |= in_a_new_process(f"{caches}/empty", partial(first_call, file=file))
    if "failed" in saved:
        return {"failed": f"as a saved function, {saved['failed']}"}
    return row | {"saved_s": saved["first_s"], "saved_mib": saved["saved_mib"]} | worst(row, saved)


def measure(
    entries: list[Entry], args: argparse.Namespace, pool: Pool
) -> Iterator[tuple[Entry, str, Row]]:
    for entry in entries:
        for backend in args.backends:
            yield entry, backend, cold_and_warm(entry, backend, args, pool)
