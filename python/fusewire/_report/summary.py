"""A few lines that say why a program is slow."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from fusewire._report.text import counted, microseconds, plain

Graph = dict[str, Any]
LISTS = {"kernels": "kernel", "library_calls": "library call", "fallbacks": "fallback"}
MOST_LISTED = 3


def seconds_of(entry: dict[str, Any]) -> float:
    return entry.get("measured_seconds", entry["estimated_seconds"])


def listed(title: str, lines: list[str]) -> Iterator[str]:
    tally = Counter(lines).most_common()
    for line, count in tally[:MOST_LISTED]:
        yield plain(f"  {title}: {line}" + f" (x{count})" * (count > 1))
    if more := tally[MOST_LISTED:]:
        yield f"  and {counted(len(more), f'more {title}')}"


def why_several(graphs: list[Graph]) -> Iterator[str]:
    traced = [graph for graph in graphs if graph["kind"] != "backward"]
    for field in ("graph_break", "recompilation"):
        causes = filter(None, (graph[field] for graph in traced))
        yield from listed(
            field.replace("_", " "), [f"{c['source']}: {c['reason']}" for c in causes]
        )


def where_time_goes(graphs: list[Graph]) -> Iterator[str]:
    entries = {name: [entry for graph in graphs for entry in graph[name]] for name in LISTS}
    every = [entry for each in entries.values() for entry in each]
    how = "measured" if any("measured_seconds" in entry for entry in every) else "estimated"
    shares = (
        f"{microseconds(sum(map(seconds_of, each)))} in {counted(len(each), LISTS[name])}"
        for name, each in entries.items()
    )
    yield f"  {how} time of one run of each: {', '.join(shares)}"
    longest: Counter[str] = Counter()
    for entry in every:
        name = entry.get("name") or entry["operator"]
        longest[" at ".join([name, *entry["sources"][:1]])] += seconds_of(entry)  # type: ignore[assignment]
    for what, seconds in longest.most_common(MOST_LISTED):
        yield plain(f"  {microseconds(seconds)}: {what}")
    if on_gpu := [entry for entry in every if "host_seconds" in entry]:
        host, gpu = (sum(e[key] for e in on_gpu) for key in ("host_seconds", "measured_seconds"))
        replayed = sum(part["cuda_graphs"] for graph in graphs for part in graph["partitions"])
        yield (
            f"  the host takes {microseconds(host)} to launch {microseconds(gpu)} of GPU work, so "
            f"the {'host' if host > gpu else 'GPU'} is the limit with no CUDA graph; "
            f"{counted(replayed, 'CUDA graph')} will run outside measuring"
        )


def summarize(graphs: list[Graph]) -> Iterator[str]:
    backwards = sum(graph["kind"] == "backward" for graph in graphs)
    yield f"summary: {counted(len(graphs), 'graph')}" + f", {backwards} for gradients" * (
        backwards > 0
    )
    yield from why_several(graphs)
    yield from where_time_goes(graphs)
    fallbacks = (call for graph in graphs for call in graph["fallbacks"])
    yield from listed("fallback", [f"{call['operator']}: {call['reason']}" for call in fallbacks])
