"""Hands a translated graph to the compiler, and makes of the result what AOTAutograd calls."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from fusewire import _cache, _core, _progress, _report, _torch
from fusewire._host import Services
from fusewire._translated import TranslatedGraph, devices_for

log = logging.getLogger("fusewire")

# Takes a list of inputs, which it empties, and returns one of outputs.
Boxed: TypeAlias = Callable[[list[Any]], list[Any]]


def is_subclass(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and type(value) not in (torch.Tensor, torch.nn.Parameter)


def on_plain_tensors(graph: Boxed) -> Boxed:
    """A subclass's __torch_function__ has been traced already, and must not run a second time."""

    def run(arguments: list[Any]) -> list[Any]:
        with _torch.without_subclass_overrides():
            arguments[:] = [a.as_subclass(torch.Tensor) if is_subclass(a) else a for a in arguments]
        return graph(arguments)

    return run


def outside_autocast(graph: Boxed) -> Boxed:
    """Tracing has fixed every dtype. AOTAutograd sees to this only if the forward was autocast."""

    def run(arguments: list[Any]) -> list[Any]:
        with _torch.without_autocast():
            return graph(arguments)

    return run


@dataclass(frozen=True)
class Builder:
    options: _core.Options
    services: Services

    def build(self, translated: TranslatedGraph) -> tuple[Boxed, _core.Compilation]:
        is_logged = log.isEnabledFor(logging.DEBUG)
        with _progress.shown(translated.kind), _cache.in_use():
            compilation = _core.compile(
                translated.graph,
                translated.user_kernels(),
                self.options,
                *devices_for(translated.graph, self.services),
                is_logged,
                translated.digest,
            )
        for stage, text in compilation.stages():
            if text:
                log.debug("%s graph after '%s':\n%s", translated.kind, stage, text)
        _report.record(translated.kind, compilation, translated.seconds)

        run: Boxed = _core.BoundGraph(
            compilation, self.services, translated.callable_table(), translated.output_places
        )
        if translated.takes_subclasses:
            run = on_plain_tensors(run)
        return outside_autocast(run) if translated.kind == "backward" else run, compilation

    def build_when_called(self, translated: TranslatedGraph) -> Boxed:
        built: list[Boxed] = []

        def run(arguments: list[Any]) -> list[Any]:
            if not built:
                built.append(self.build(translated)[0])
            return built[0](arguments)

        return run
