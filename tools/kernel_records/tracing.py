"""Traces a program, and keeps what the backend hands to the C++ compiler."""

import dataclasses
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import torch

from fusewire import _core
from harness import engines
from kernel_records.corpus import Program


class Traced(NamedTuple):
    kind: str  # "joint" for what `_core.partition` takes, else "graph".
    graph: Any


def plain(value: Any) -> Any:
    """The bindings read a graph by attribute, so its pickle need not name the package's classes."""
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        fields = value._asdict()
    elif dataclasses.is_dataclass(value):
        fields = vars(value)
    elif isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    else:
        return value
    # Source lines name the checkout's folder, and move with every edit above them.
    return SimpleNamespace(**{k: "" if k == "source" else plain(v) for k, v in fields.items()})


def trace(program: Program, cpu: _core.Platform, gpu: _core.Platform | None) -> list[Traced]:
    """With `gpu`, all tensors are taken to be on it. No graph is run."""
    found: list[Traced] = []

    def keeping(kind: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(graph: Any, *rest: Any) -> Any:
            found.append(Traced(kind, plain(graph)))
            return function(graph, *rest)

        return call

    services = engines.on_simulated_gpu(lambda: gpu) if gpu else engines.SERVICES["cpu"]
    services = dataclasses.replace(services, cpu_platform=lambda _threads: cpu)
    torch.compiler.reset()
    torch.manual_seed(0)
    work = program.build()
    compiled = torch.compile(
        work.fn,
        backend=engines.compiling_only(services, engines.pretend),
        dynamic=program.is_dynamic,
        options=program.options or None,
    )
    with (
        mock.patch.object(_core, "compile", keeping("graph", _core.compile)),
        mock.patch.object(_core, "partition", keeping("joint", _core.partition)),
        torch.set_grad_enabled(work.train),
    ):
        engines.run_both_ways(compiled, work.fn, work.args)
    return found
