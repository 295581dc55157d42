"""Turns a compiled graph of Dynamo's into what is saved of it."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import fx

from fusewire import _core
from fusewire._driver.building import Builder
from fusewire._driver.graph_compiler import Capture
from fusewire._driver.settings import Settings
from fusewire._driver.translated import TranslatedGraph
from fusewire._graph import UserKernel
from fusewire._importer.table import is_portable
from fusewire._runtime import disk_cache, host
from fusewire._runtime.platforms import with_bodies
from fusewire._saved import records
from fusewire._saved.archive import Archive
from fusewire._saved.records import Contents
from fusewire._saved.triton_sources import TritonSource
from fusewire._torch.precompiled import SAVING

_one_bundle_at_a_time = threading.Lock()


def portable_table(translated: TranslatedGraph) -> list[Any]:
    """Raises at the first operator that needs an object which only this process has."""
    nodes = {node.callee: node for graph in with_bodies(translated.graph) for node in graph.nodes}

    def portable(index: int, item: Any) -> Any:
        if isinstance(item, UserKernel):
            return item._replace(compiler=TritonSource.of(item.compiler))
        if isinstance(item, fx.GraphModule):  # Only an operator that is not portable would run it.
            return None
        if is_portable(item):
            return item
        node = nodes.get(index)
        what = f"{node.name} ({node.source})" if node else f"the argument {item!r:.60}"
        raise _core.Error(f"the function cannot be saved: {what} exists only in this process")

    return [portable(i, item) for i, item in enumerate(translated.table) if i >= host.TABLE_START]


def pickled_module(module: fx.GraphModule) -> bytes:
    """Empty if PyTorch cannot pickle it. Only a call that needs it then fails."""
    with contextlib.suppress(Exception):
        return SAVING.Eager.serialize_compile_artifacts(SAVING.Eager(module))  # type: ignore[no-any-return]
    return b""


def contents_of(capture: Capture, settings: Settings, module: fx.GraphModule) -> Contents:
    if capture.entry is None:
        raise _core.Error("the function cannot be saved: AOTAutograd did not describe its wrappers")
    sides: list[Any] = [capture.entry.compiled_fw, capture.entry.compiled_bw]
    graphs = [side.result.translated for side in sides if side is not None]
    for translated in graphs:
        portable_table(translated)
    return Contents(
        settings,
        capture.threads,
        graphs,
        b"" if graphs[0].is_whole_call else records.dumps(capture.entry),
        capture.conditions,
        b"" if capture.conditions is None else pickled_module(module),
    )


def planning_for(threads: int, services: host.Services) -> host.Services:
    """A plan runs on any number of threads, and another plan would need a compiler."""
    return replace(services, cpu_platform=lambda _threads: services.cpu_platform(threads))


@contextlib.contextmanager
def bundling() -> Iterator[dict[str, bytes]]:
    bundle: dict[str, bytes] = {}
    with _one_bundle_at_a_time, disk_cache.in_use():
        _core.start_bundle()
        try:
            yield bundle
        finally:
            bundle.update(_core.finish_bundle())


def to_bytes(contents: Contents, services: host.Services) -> bytes:
    """Builds the graphs again, now with every kernel that a later call can need."""
    options = contents.settings.parsed()
    options.saving = _core.Saving.IS_BEING_SAVED
    builder = Builder(options, planning_for(contents.threads, services))
    with bundling() as bundle:
        for translated in contents.graphs:
            builder.compiler_of(translated)()
    graphs = [replace(each, table=portable_table(each), seconds={}) for each in contents.graphs]
    written = records.dumps(contents._replace(graphs=graphs))
    return Archive(written, _core.release(), bundle).to_bytes()
