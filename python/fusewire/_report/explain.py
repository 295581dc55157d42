"""fusewire.explain(): what the compiler made of each graph, and why."""

import contextlib
import copy
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any

from torch import fx

from fusewire import _core, _inspection
from fusewire._graph import CPU
from fusewire._report import export, text, to_fx
from fusewire._report.summary import summarize
from fusewire._support.files import write_whole

log = logging.getLogger("fusewire")

MEASURED_LISTS = ("kernels", "library_calls", "fallbacks")


class Report:
    """The graphs compiled inside one `with fusewire.explain()` block."""

    def __init__(self) -> None:
        self._graphs: list[dict[str, Any]] = []
        self._bound: list[_core.BoundGraph] = []
        self._stopwatch = _inspection.Stopwatch()

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` takes. docs/report.md lists the fields."""
        graphs = copy.deepcopy(self._graphs)
        for entry in (
            entry for graph in graphs for name in MEASURED_LISTS for entry in graph[name]
        ):
            timing = self._stopwatch.timings.get(entry.pop("site"))
            if timing is None:
                continue
            entry["measured_seconds"] = timing.seconds
            if timing.device != CPU:
                entry["host_seconds"] = timing.host_seconds
            if "bytes" in entry:
                copy_speed = _inspection.bytes_copied_per_second(timing.device)
                entry["share_of_copy"] = entry["bytes"] / timing.seconds / copy_speed
        return {"graphs": graphs}

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page, which needs no network."""
        write_whole(path, export.page(self.to_dict()["graphs"]))

    def save_dot(self, path: str | os.PathLike[str]) -> None:
        """Writes the scheduled graphs for Graphviz."""
        write_whole(path, export.dot(self.to_dict()["graphs"]))

    def to_fx(self, index: int) -> fx.GraphModule:
        """That graph's scheduled program, with a call for each launch."""
        if not -len(self._bound) <= index < len(self._bound):
            raise IndexError(f"there is no graph {index}: the report has {len(self._bound)}")
        return to_fx.module_of(self._bound[index])

    def summary(self) -> str:
        """A few lines on why there are several graphs, and where the time goes."""
        return "\n".join(summarize(self.to_dict()["graphs"])) if self._graphs else text.NO_GRAPH

    def __str__(self) -> str:
        graphs = enumerate(self.to_dict()["graphs"])
        return "\n\n".join(
            [*("\n".join(text.describe(i, graph)) for i, graph in graphs), self.summary()]
        )


# Not thread-local: autograd compiles a CUDA backward on a thread of its own.
_open_reports: list[Report] = []


@contextlib.contextmanager
def explain(*, measure: bool = False) -> Iterator[Report]:
    """Records the graphs compiled inside it. A backward is recorded when it first runs.

    With `measure`, each launch that runs inside it is timed alone, and its best time is kept.
    """
    report = Report()
    _open_reports.append(report)
    try:
        with report._stopwatch.running() if measure else contextlib.nullcontext():
            yield report
    finally:
        _open_reports.remove(report)


def record(
    kind: str,
    origin: Mapping[str, Any],
    compilation: _core.Compilation,
    bound: _core.BoundGraph,
    seconds: Mapping[str, float],
) -> None:
    is_logged = log.isEnabledFor(logging.INFO)
    if not _open_reports and not is_logged:
        return
    graph: dict[str, Any] = {"kind": kind, **origin, **compilation.report()}
    graph["seconds"] = {**seconds, **graph["seconds"]}
    if is_logged:
        log.info("%s", "\n".join(text.describe(None, graph)))
    for report in tuple(_open_reports):
        report._graphs.append(graph)
        report._bound.append(bound)
