"""A graph of the report as lines for a terminal."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

MOST_MODULES = 4
NO_GRAPH = (
    "No graph was compiled inside explain(). A function compiles at its first call, "
    "and again after torch.compiler.reset()."
)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def tallied(items: Iterable[str]) -> list[str]:
    return [item if n == 1 else f"{item} (x{n})" for item, n in Counter(items).items()]


def plain(text: str) -> str:
    """A source line must not be able to steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def size_text(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.3g} {unit}"
    return f"{count} B"


def describe_access(access: dict[str, Any]) -> str:
    where = "" if access["mask"] == "True" else f" where {access['mask']}"
    once = "; each element once" if access["covers"] else ""
    return plain(f"    {access['kind']} {access['argument']}[{access['index']}]{where}{once}")


def describe_kernels(kernels: list[dict[str, Any]]) -> Iterator[str]:
    alike: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for kernel in kernels:
        alike.setdefault((kernel["name"], kernel["code"]), []).append(kernel)
    for (name, _), runs in alike.items():
        first = runs[0]
        yield f"  kernel {name}" + (f" (x{len(runs)})" if len(runs) > 1 else "")
        registers = f"; {first['registers']} registers" if first["registers"] else ""
        yield (
            f"    {first['device']}: {first['tiling']}{registers}; "
            f"moves {size_text(first['bytes'])} in about {microseconds(first['estimated_seconds'])}"
        )
        if "measured_seconds" in first:
            yield (
                f"    measured: {microseconds(first['measured_seconds'])}, "
                f"{first['share_of_copy']:.0%} of the speed of a copy"
            )
        yield f"    operators: {', '.join(tallied(first['operators']))}"
        yield from dict.fromkeys(map(describe_access, first.get("accesses", ())))
        if modules := dict.fromkeys(module for run in runs for module in run["modules"]):
            more = f" and {len(modules) - MOST_MODULES} more" * (len(modules) > MOST_MODULES)
            yield plain(f"    modules: {', '.join(list(modules)[:MOST_MODULES])}{more}")
        for source in dict.fromkeys(source for run in runs for source in run["sources"]):
            yield f"    {plain(source)}"


def describe_calls(
    calls: list[dict[str, Any]], title_of: Callable[[dict[str, Any]], str]
) -> Iterator[str]:
    alike: dict[str, list[dict[str, Any]]] = {}
    for call in calls:
        alike.setdefault(title_of(call), []).append(call)
    for title, runs in alike.items():
        yield plain(f"  {title}") + f" (x{len(runs)})" * (len(runs) > 1)
        if times := [run["measured_seconds"] for run in runs if "measured_seconds" in run]:
            yield f"    measured: {microseconds(sum(times))}" + " in all" * (len(runs) > 1)


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us"


def describe_communication(graph: dict[str, Any]) -> Iterator[str]:
    collectives = graph["collectives"]
    for sent in collectives:
        bucket = f" in a bucket of {sent['tensors']}" if sent["tensors"] > 1 else ""
        yield (
            f"  at {microseconds(sent['start_seconds'])}: {sent['kind']} of "
            f"{size_text(sent['bytes'])}{bucket} among {counted(sent['ranks'], 'rank')}, "
            f"{microseconds(sent['hidden_seconds'])} hidden and "
            f"{microseconds(sent['exposed_seconds'])} exposed"
        ) + "".join(f"; {plain(source)}" for source in sent["sources"][:1])
    if collectives:
        hidden, exposed = (
            sum(c[f"{k}_seconds"] for c in collectives) for k in ("hidden", "exposed")
        )
        yield (
            f"  estimated timeline: {microseconds(graph['estimated_seconds'])}, with "
            f"{microseconds(hidden)} of communication hidden and {microseconds(exposed)} exposed"
        )


def describe(index: int | None, graph: dict[str, Any]) -> Iterator[str]:
    kernels = graph["kernels"]
    number = "" if index is None else f" {index}"
    yield (
        f"graph{number} ({graph['kind']}): {counted(graph['operators'], 'operator')} became "
        f"{counted(len(kernels), 'kernel')}, "
        f"{counted(len(graph['library_calls']), 'library call')} and "
        f"{counted(len(graph['fallbacks']), 'fallback')}"
    )
    if graph["name"]:
        yield plain(f"  from {graph['name']}")
    for field, words in (
        ("recompilation", "compiled again"),
        ("graph_break", "ends in a graph break"),
    ):
        if (cause := graph[field]) and graph["kind"] != "backward":
            yield plain(f"  {words}: {cause['reason']}; {cause['source']}")
    yield from describe_kernels(kernels)
    yield from describe_calls(
        graph["library_calls"], lambda call: f"library call {call['operator']}"
    )
    yield from describe_calls(
        graph["fallbacks"],
        lambda call: (
            f"fallback {call['operator']}: {call['reason']}"
            + f"; {call['source']}" * bool(call["source"])
        ),
    )
    yield from tallied(
        f"  not fused: {' and '.join(kernels[i]['name'] for i in refusal['kernels'])}: "
        f"{refusal['explanation']}"
        for refusal in graph["refusals"]
    )
    yield from tallied(
        f"  partition of {part['launches']} launch{'es' * (part['launches'] != 1)} in "
        f"{counted(part['cuda_graphs'], 'CUDA graph')}: {part['explanation']}"
        for part in graph["partitions"]
    )
    yield from tallied(
        plain(f"  cut at {cut['operator']}: {cut['explanation']}")
        + (f"; {plain(cut['source'])}" if cut["source"] else "")
        for cut in graph["cuts"]
    )
    yield from describe_communication(graph)
    yield from tallied(
        f"  buffer of {size_text(buffer['bytes'])} changed in place {buffer['updates']} times"
        for buffer in graph["updated_buffers"]
        if buffer["updates"] > 1
    )
    if chunks := [step["chunk"] for step in graph["timeline"] if step["chunk"]]:
        yield f"  {len(chunks)} launches work in up to {max(chunks)} chunks, to need less memory"
    yield f"  planned peak of memory: {size_text(graph['peak_bytes'])}"
    yield "  seconds: " + ", ".join(f"{stage} {s:.3f}" for stage, s in graph["seconds"].items())
