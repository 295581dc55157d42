"""Builds a saved graph, from its bundle if this release saved it for this kind of machine."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fusewire import _core
from fusewire._autograd.lending import Boxed
from fusewire._driver.building import Builder, outside_autocast, unboxed
from fusewire._driver.translated import TranslatedGraph
from fusewire._graph import Graph, Node, UserKernel
from fusewire._importer.saving_functions import fusewire_supply, fusewire_temporary
from fusewire._runtime import host
from fusewire._runtime.platforms import gpus_of
from fusewire._saved import records
from fusewire._saved.archive import Archive
from fusewire._saved.records import Contents
from fusewire._saved.saving import planning_for
from fusewire._torch import aot_cache, precompiled
from fusewire._tracing.aliasing import or_eagerly


class Built(aot_cache.OutputCode):  # type: ignore[misc]
    """Takes the place of a compiled graph in AOTAutograd's entry."""

    def __init__(self, run: Boxed) -> None:
        super().__init__()
        self._boxed_call, self.run = True, run

    def __call__(self, inputs: Any) -> list[Any]:
        return self.run(inputs)

    def __deepcopy__(self, _memo: Any) -> "Built":
        return self

    def post_compile(self, *_given: Any) -> None:  # type: ignore[override]
        pass


def without_temporaries(graph: Graph) -> Graph:
    """Another release may lower an operator with other temporaries."""

    def voided(node: Node) -> Node:
        if node.name not in (fusewire_supply.__name__, fusewire_temporary.__name__):
            return node
        made, _ordinal, *rest = node.arguments
        return node._replace(arguments=[made, -1, *rest])

    nodes, bodies = map(voided, graph.nodes), map(without_temporaries, graph.bodies)
    return replace(graph, nodes=list(nodes), bodies=list(bodies))


def table_of(saved: TranslatedGraph, services: host.Services) -> list[Any]:
    def revived(item: Any) -> Any:
        if not isinstance(item, UserKernel):
            return item
        return item._replace(compiler=item.compiler.compiler(services, gpus_of(saved.graph)[0]))

    return [*services.host_functions(), *map(revived, saved.table)]


def read(archive: Archive, services: host.Services) -> Contents:
    contents: Contents = records.loads(archive.contents, {})
    graphs = [replace(each, table=table_of(each, services)) for each in contents.graphs]
    if archive.release == _core.release():
        _core.supply_bundle(archive.bundle)
    else:
        graphs = [each.with_graph(without_temporaries(each.graph)) for each in graphs]
    return contents._replace(graphs=graphs)


def eagerly(pickled: bytes) -> Callable[..., Any]:
    @functools.cache
    def module() -> Any:
        if not pickled:
            raise _core.Error("the saved function's inputs overlap otherwise than in tracing")
        return precompiled.SAVING.Eager.deserialize_compile_artifacts(pickled)

    return lambda *inputs: module()(*inputs)


def built(contents: Contents, services: host.Services) -> tuple[Callable[..., Any], Contents]:
    """Also gives the contents as they are built here."""
    options = contents.settings.parsed()
    options.saving = _core.Saving.WAS_SAVED
    builder = Builder(options, planning_for(contents.threads, services))
    builder.can_decline = contents.conditions is not None
    first, *later = contents.graphs
    run, compilation = builder.build(first)
    later = [backward.after(first, compilation) for backward in later]
    if contents.wrappers:
        # AOTAutograd would see to autocast only if it were on while the function is loaded.
        graphs = {first.kind: Built(outside_autocast(run))}
        graphs.update((each.kind, Built(builder.build_for_kept_trace(each))) for each in later)
        compiled = precompiled.with_wrappers(records.loads(contents.wrappers, graphs))
    else:
        compiled = unboxed(run)
    if contents.conditions is not None:
        compiled = or_eagerly(compiled, eagerly(contents.eager), contents.conditions)
    return compiled, contents._replace(graphs=[first, *later])
