"""The report as a page and as a file for Graphviz."""

import base64
import hashlib
import json
import linecache
import re
from collections.abc import Iterator
from importlib import resources
from typing import Any

from fusewire._report import text
from fusewire._support.source_lines import printable

SOURCE = re.compile(r"(.*?):(\d+): (.*)", re.DOTALL)
LINES_AROUND = 3
SCRIPTS = ("widgets.js", "model.js", "explorer.js", "views.js", "main.js")
COLOURS = {"kernels": "#d8e8ff", "library_calls": "#e4e4e4", "fallbacks": "#ffd9cc"}


def listing_of(graph: dict[str, Any]) -> list[dict[str, Any]]:
    """The traced lines by file, each with its neighbours if the file still has that line."""
    files: dict[str, dict[int, dict[str, Any]]] = {}
    for source in dict.fromkeys(operation["source"] for operation in graph["operations"]):
        if not (match := SOURCE.fullmatch(source)):
            continue
        file, number, code = match[1], int(match[2]), match[3]
        lines = files.setdefault(file, {})
        contents = [printable(line.rstrip()) for line in linecache.getlines(file)]
        is_current = 0 < number <= len(contents) and contents[number - 1].strip() == code
        around = range(max(1, number - LINES_AROUND), min(len(contents), number + LINES_AROUND) + 1)
        for near in around if is_current else ():
            lines.setdefault(near, {"text": contents[near - 1]})
        lines.setdefault(number, {"text": code}).setdefault("sources", []).append(source)
    return [
        {"file": file, "number": number, **lines[number]}
        for file, lines in files.items()
        for number in sorted(lines)
    ]


def page(graphs: list[dict[str, Any]]) -> str:
    """The page's HTML. It changes `graphs`.

    Users' text is only ever in the data, which no script parses as HTML.
    """
    codes: dict[str, int] = {}
    for graph in graphs:
        graph["listing"] = listing_of(graph)
        for kernel in graph["kernels"]:
            kernel["code"] = codes.setdefault(kernel["code"], len(codes))
    data = {"graphs": graphs, "codes": list(codes), "no_graph": text.NO_GRAPH}
    folder = resources.files("fusewire._report") / "page"
    script = "\n".join((folder / name).read_text("utf-8") for name in SCRIPTS)
    parts = {
        "style": (folder / "page.css").read_text("utf-8"),
        "script": script,
        "digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    }
    template = (folder / "page.html").read_text("utf-8")
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], template)


def quoted(*lines: str) -> str:
    def escaped(line: str) -> str:
        return re.sub(r'[\\"]', r"\\\g<0>", text.plain(line)).replace("&", "&amp;")

    return '"' + "\\n".join(map(escaped, lines)) + '"'


def dot_lines(index: int, graph: dict[str, Any]) -> Iterator[str]:
    yield f"  subgraph cluster_{index} {{"
    yield f'    label="graph {index} ({graph["kind"]})";'
    for position, step in enumerate(graph["timeline"]):
        is_wait = step["list"] == "waits"
        entry = graph["collectives" if is_wait else step["list"]][step["place"]]
        name = "wait" if is_wait else entry.get("name") or entry.get("operator") or entry["kind"]
        time = text.microseconds(step["estimated_seconds"])
        label, tip = quoted(name, *entry["modules"][:1], time), quoted(*entry["sources"])
        colour = COLOURS.get(step["list"], "#dff2d8")
        yield f'    g{index}s{position} [label={label}, tooltip={tip}, fillcolor="{colour}"];'
        yield from (f"    g{index}s{need} -> g{index}s{position};" for need in step["needs"])
    yield "  }"


def dot(graphs: list[dict[str, Any]]) -> str:
    lines = [line for index, graph in enumerate(graphs) for line in dot_lines(index, graph)]
    return "\n".join(["digraph fusewire {", "  node [shape=box, style=filled];", *lines, "}", ""])
