"""fusewire.explain(): what the compiler made of each graph, and why."""

import contextlib
import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fusewire import _core


class Report:
    """The graphs compiled inside one `with fusewire.explain()` block."""

    def __init__(self) -> None:
        self._graphs: list[dict[str, Any]] = []

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` takes. docs/reference.md lists the fields."""
        return {"graphs": copy.deepcopy(self._graphs)}

    def __str__(self) -> str:
        if not self._graphs:
            return (
                "No graph was compiled inside explain(). A function compiles at its first call, "
                "and again after torch.compiler.reset()."
            )
        return "\n\n".join("\n".join(_describe(i, graph)) for i, graph in enumerate(self._graphs))


# Not thread-local: autograd compiles a CUDA backward on a thread of its own.
_open_reports: list[Report] = []


@contextlib.contextmanager
def explain() -> Iterator[Report]:
    """Records the graphs compiled inside it. A backward is recorded when it first runs."""
    report = Report()
    _open_reports.append(report)
    try:
        yield report
    finally:
        _open_reports.remove(report)


def record(kind: str, compilation: _core.Compilation, seconds: Mapping[str, float]) -> None:
    if not _open_reports:
        return
    graph: dict[str, Any] = {"kind": kind, **compilation.report()}
    graph["seconds"] = {**seconds, **graph["seconds"]}
    for report in tuple(_open_reports):
        report._graphs.append(graph)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _tallied(items: Iterable[str]) -> list[str]:
    return [item if n == 1 else f"{item} (x{n})" for item, n in Counter(items).items()]


def _plain(text: str) -> str:
    """A source line must not be able to steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _bytes(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.3g} {unit}"
    return f"{count} B"


def _describe_access(access: dict[str, Any]) -> str:
    where = "" if access["mask"] == "True" else f" where {access['mask']}"
    once = "; each element once" if access["covers"] else ""
    return _plain(f"    {access['kind']} {access['argument']}[{access['index']}]{where}{once}")


def _describe_kernels(kernels: list[dict[str, Any]]) -> Iterator[str]:
    alike: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for kernel in kernels:
        alike.setdefault((kernel["name"], kernel["code"]), []).append(kernel)
    for (name, _), runs in alike.items():
        first = runs[0]
        yield f"  kernel {name}" + (f" (x{len(runs)})" if len(runs) > 1 else "")
        registers = f"; {first['registers']} registers" if first["registers"] else ""
        yield (
            f"    {first['device']}: {first['tiling']}{registers}; moves {_bytes(first['bytes'])} "
            f"in about {_microseconds(first['estimated_seconds'])}"
        )
        yield f"    operators: {', '.join(_tallied(first['operators']))}"
        yield from dict.fromkeys(map(_describe_access, first.get("accesses", ())))
        for source in dict.fromkeys(source for run in runs for source in run["sources"]):
            yield f"    {_plain(source)}"


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us"


def _describe_communication(graph: dict[str, Any]) -> Iterator[str]:
    collectives = graph["collectives"]
    for sent in collectives:
        bucket = f" in a bucket of {sent['tensors']}" if sent["tensors"] > 1 else ""
        yield (
            f"  at {_microseconds(sent['start_seconds'])}: {sent['kind']} of "
            f"{_bytes(sent['bytes'])}{bucket} among {_counted(sent['ranks'], 'rank')}, "
            f"{_microseconds(sent['hidden_seconds'])} hidden and "
            f"{_microseconds(sent['exposed_seconds'])} exposed"
        ) + "".join(f"; {_plain(source)}" for source in sent["sources"][:1])
    if collectives:
        hidden, exposed = (
            sum(c[f"{k}_seconds"] for c in collectives) for k in ("hidden", "exposed")
        )
        yield (
            f"  estimated timeline: {_microseconds(graph['estimated_seconds'])}, with "
            f"{_microseconds(hidden)} of communication hidden and {_microseconds(exposed)} exposed"
        )


def _describe(index: int, graph: dict[str, Any]) -> Iterator[str]:
    kernels = graph["kernels"]
    yield (
        f"graph {index} ({graph['kind']}): {_counted(graph['operators'], 'operator')} became "
        f"{_counted(len(kernels), 'kernel')}, "
        f"{_counted(len(graph['library_calls']), 'library call')} and "
        f"{_counted(len(graph['fallbacks']), 'fallback')}"
    )
    yield from _describe_kernels(kernels)
    yield from _tallied(f"  library call {call['operator']}" for call in graph["library_calls"])
    yield from _tallied(
        _plain(f"  fallback {call['operator']}: {call['reason']}")
        + (f"; {_plain(call['source'])}" if call["source"] else "")
        for call in graph["fallbacks"]
    )
    yield from _tallied(
        f"  not fused: {' and '.join(kernels[i]['name'] for i in refusal['kernels'])}: "
        f"{refusal['explanation']}"
        for refusal in graph["refusals"]
    )
    yield from _tallied(
        f"  partition of {part['launches']} launch{'es' * (part['launches'] != 1)} in "
        f"{_counted(part['cuda_graphs'], 'CUDA graph')}: {part['explanation']}"
        for part in graph["partitions"]
    )
    yield from _tallied(
        _plain(f"  cut at {cut['operator']}: {cut['explanation']}")
        + (f"; {_plain(cut['source'])}" if cut["source"] else "")
        for cut in graph["cuts"]
    )
    yield from _describe_communication(graph)
    yield from _tallied(
        f"  buffer of {_bytes(buffer['bytes'])} changed in place {buffer['updates']} times"
        for buffer in graph["updated_buffers"]
        if buffer["updates"] > 1
    )
    yield f"  planned peak of memory: {_bytes(graph['peak_bytes'])}"
    yield "  seconds: " + ", ".join(f"{stage} {s:.3f}" for stage, s in graph["seconds"].items())
