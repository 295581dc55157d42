"""Plans every program of the corpus for its targets, on several processes."""

import functools
import gc
import multiprocessing
import pickle
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from fusewire import _core
from kernel_records import Plan, Record, corpus, tracing
from kernel_records.corpus import Program
from kernel_records.tracing import Traced

CPU_ID = -1
KEPT_FIELDS = {
    "kernels": ("name", "tiling", "launches", "estimated_seconds", "bytes", "code"),
    "library_calls": ("operator", "reason", "estimated_seconds"),
    "fallbacks": ("operator", "reason"),
    "cuts": ("operator", "reason"),
    "partitions": ("launches", "cuda_graphs"),
}


@functools.cache
def programs() -> dict[str, Program]:
    return {program.name: program for program in corpus.all_programs()}


def devices_of(target: str) -> tuple[_core.Platform, _core.Platform | None]:
    cpu = _core.Platform.source(_core.Target.cpu(8, 64))
    return cpu, None if target == "cpu" else _core.Platform.source(_core.Target.card(target))


def move_to_cpu(graph: Any) -> None:
    for value in graph.values:
        value.device = CPU_ID
    for body in graph.bodies:
        move_to_cpu(body)


def name_of_step(step: dict[str, Any], report: dict[str, Any]) -> str:
    is_call = step["list"] in ("library_calls", "fallbacks")
    return report[step["list"]][step["place"]]["operator"] if is_call else step["list"]


def describe(compilation: _core.Compilation) -> Plan:
    report = compilation.report()
    return {
        "kind": "graph",
        "order": [name_of_step(step, report) for step in report["timeline"]],
        **{
            name: [{key: entry.get(key) for key in keys} for entry in report[name]]
            for name, keys in KEPT_FIELDS.items()
        },
        **{key: report[key] for key in ("peak_bytes", "donated_bytes", "estimated_seconds")},
        "output_layouts": [[each.order, each.padding] for each in compilation.output_arrangements],
        "donated_outputs": compilation.donated_outputs,
    }


def describe_partition(choice: _core.Partition) -> Plan:
    return {
        "kind": "joint",
        "recomputed": choice.recomputed,
        "saved": [[s.value, s.in_bits, s.narrowed, s.order] for s in choice.saved],
        "temporaries": [[t.node, t.ordinal, t.sizes, t.dtype] for t in choice.temporaries],
    }


def plan(traced: Traced, program: Program, target: str) -> Plan:
    options, (cpu, gpu) = _core.Options.parse("default", program.options), devices_of(target)
    if gpu is None:
        move_to_cpu(traced.graph.graph if traced.kind == "joint" else traced.graph)
    try:
        if traced.kind == "joint":
            return describe_partition(_core.partition(traced.graph, options, cpu, gpu))
        return describe(_core.compile(traced.graph, {}, options, cpu, gpu, False, "", lambda: None))
    except (_core.Error, _core.InternalError) as error:
        return {"kind": traced.kind, "error": str(error)}


def graphs_of(program: Program, folder: Path | None) -> list[Traced]:
    file = folder / f"{program.name.replace('/', '.')}.pickle" if folder else None
    if file and file.exists():
        return pickle.loads(file.read_bytes())
    graphs = tracing.trace(program, *devices_of(program.targets[0]))
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".tmp").write_bytes(pickle.dumps(graphs))
        file.with_suffix(".tmp").replace(file)
    return graphs


def record_program(name: str, folder: Path | None) -> dict[str, list[Plan]]:
    program = programs()[name]
    try:
        graphs = graphs_of(program, folder)
    except Exception as error:  # The other programs can still be compared.
        failure = {"kind": "trace", "error": f"{type(error).__name__}: {error}".split("\n")[0]}
        return {target: [failure] for target in program.targets}
    # The CPU is the last of the targets, since planning for it changes the graphs.
    return {target: [plan(each, program, target) for each in graphs] for target in program.targets}


def start_worker() -> None:
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "dynamo_pgo force disabled")
    torch.compiler.config.force_disable_caches = True
    _core.configure_cache(False, b"")


def record(only: str, folder: Path | None, jobs: int) -> Record:
    names = [name for name in programs() if re.search(only, name)]
    if not names:
        raise ValueError(f"no program's name matches {only!r}")
    gc.freeze()  # The workers' collectors then skip all that has been imported.
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"), start_worker) as pool:
        results = pool.map(functools.partial(record_program, folder=folder), names)
        made = dict(zip(names, results, strict=True))
    gc.unfreeze()
    plans = [(name, each) for name in made for graphs in made[name].values() for each in graphs]
    for name, error in sorted({(name, each["error"]) for name, each in plans if "error" in each}):
        print(f"{name} failed: {error}", file=sys.stderr)
    kernels = sum(len(each.get("kernels", ())) for _, each in plans)
    print(f"Recorded {len(made)} programs, with {kernels} kernels", file=sys.stderr)
    return made
