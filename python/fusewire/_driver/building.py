"""Hands a translated graph to the compiler, and makes of the result what AOTAutograd calls."""

import contextlib
import functools
import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from fusewire import _core, _torch
from fusewire._autograd.lending import Boxed, Loans
from fusewire._driver.translated import TranslatedGraph
from fusewire._report import explain
from fusewire._report.origin import UNKNOWN
from fusewire._runtime import disk_cache
from fusewire._runtime.host import Services
from fusewire._runtime.platforms import platforms_for, unlike_gpus
from fusewire._support import progress

log = logging.getLogger("fusewire")

FEWEST_NODES_TO_BUILD_AHEAD = 200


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


def with_tangents_as_traced(graph: Boxed, tangents: Mapping[int, bool]) -> Boxed:
    """AOTAutograd gives a gradient its traced strides, but not its lazy negation or conjugation."""

    def run(arguments: list[Any]) -> list[Any]:
        for index, is_conj in tangents.items():
            x = arguments[index]
            if x is not None and (x.is_neg() or x.is_conj() != is_conj):
                x = x.resolve_neg().resolve_conj()
                arguments[index] = x.conj_physical().conj() if is_conj else x
        return graph(arguments)

    return run


def unboxed(graph: Boxed) -> Callable[..., list[Any]]:
    def run(*arguments: Any) -> list[Any]:
        return graph([*arguments])

    return torch.compiler.disable(run)


def stop_at_exit() -> None:
    if not threading.main_thread().is_alive():
        raise RuntimeError("the program is ending")


def fill_caches(compile_graph: Callable[[], Any]) -> None:
    with contextlib.suppress(RuntimeError):  # It comes again if the graph is ever needed.
        compile_graph()


@dataclass
class Builder:
    """Builds the graphs that AOTAutograd makes of one graph of Dynamo's."""

    options: _core.Options
    services: Services
    origin: Mapping[str, Any] = field(default_factory=UNKNOWN.copy)  # It is for the report.
    can_decline: bool = False  # Whether anything would catch UnsuitableInputs.
    # The rest is known once the first graph is built.
    may_decline: bool = False
    merges_inputs: bool = False
    loans: Loans | None = None

    def compiler_of(
        self, translated: TranslatedGraph, check: Callable[[], None] = lambda: None
    ) -> Callable[[], _core.Compilation]:
        """A compile that any thread may run. An exception from `check` stops it."""
        return functools.partial(
            _core.compile,
            translated.graph,
            translated.user_kernels(),
            self.options,
            *platforms_for(translated.graph, self.services),
            log.isEnabledFor(logging.DEBUG),
            translated.digest,
            check,
            unlike_gpus(translated.graph, self.services),
        )

    def build(
        self, translated: TranslatedGraph, head_start: threading.Thread | None = None
    ) -> tuple[Boxed, _core.Compilation]:
        seconds = dict(translated.seconds)
        with progress.shown(translated.kind), disk_cache.in_use():
            if head_start is not None:
                start = time.perf_counter()
                head_start.join()
                seconds["wait"] = time.perf_counter() - start
            compilation = self.compiler_of(translated)()
        before = ""
        for stage, name, text in compilation.printed():
            if text != before:
                log.debug("%s graph after '%s', pass %s:\n%s", translated.kind, stage, name, text)
            before = text
        bound = _core.BoundGraph(
            compilation, self.services, translated.callable_table(), translated.output_places
        )
        explain.record(translated.kind, self.origin, compilation, bound, seconds)

        run: Boxed = bound
        if translated.takes_subclasses:
            run = on_plain_tensors(run)
        if translated.kind == "backward":
            run = with_tangents_as_traced(run, translated.tangents)
            return outside_autocast(self.loans.backward(run) if self.loans else run), compilation
        self.may_decline = self.can_decline and compilation.has_preconditions
        self.merges_inputs = self.can_decline and translated.merges_inputs
        bound.checks_preconditions = self.may_decline
        if any(translated.exposure):
            self.loans = Loans(translated.exposure, can_watch=not translated.takes_subclasses)
            run = self.loans.forward(run)
        return run, compilation

    def build_for_kept_trace(self, translated: TranslatedGraph) -> Boxed:
        """To keep a trace AOTAutograd asks for the backward at once, which may never run."""
        if translated.kind == "backward" and not translated.is_symbolic:
            return self._build_when_called(translated)
        return self.build(translated)[0]

    def _build_when_called(self, translated: TranslatedGraph) -> Boxed:
        built: list[Boxed] = []
        head_start = None
        # Other work would disturb the timing of kernels.
        if len(translated.graph.nodes) >= FEWEST_NODES_TO_BUILD_AHEAD and not self.options.autotune:
            compile_ahead = self.compiler_of(translated, stop_at_exit)
            head_start = threading.Thread(
                target=fill_caches, args=(compile_ahead,), name="fusewire", daemon=False
            )
            head_start.start()

        def run(arguments: list[Any]) -> list[Any]:
            if not built:
                built.append(self.build(translated, head_start)[0])
            return built[0](arguments)

        return run
