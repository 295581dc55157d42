"""A graph after import: all that the compiler and the executor need, with no FX in it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fusewire import _torch
from fusewire._autograd.lending import Exposure
from fusewire._graph import Graph, UserKernel
from fusewire._importer.table import Callee


def digest_of(graph: Graph) -> str:
    return hashlib.sha256(repr(graph).encode()).hexdigest()


@dataclass(frozen=True)
class TranslatedGraph:
    kind: str
    graph: Graph
    digest: str
    table: list[Any]
    output_places: list[int]
    takes_subclasses: bool
    is_symbolic: bool
    is_whole_call: bool  # Nothing of AOTAutograd's has to run around the graph.
    merges_inputs: bool  # The graph takes one tensor for several of the caller's that overlap.
    exposure: Exposure
    # For each input that is a gradient, whether it was traced as a lazy conjugate.
    tangents: Mapping[int, bool]

    seconds: Mapping[str, float]  # The time of each stage so far.

    def user_kernels(self) -> dict[int, UserKernel]:
        """The Triton kernels of the graph and its bodies, by their indices in the table."""
        return {i: item for i, item in enumerate(self.table) if isinstance(item, UserKernel)}

    def callable_table(self) -> list[Any]:
        return [
            _torch.fastest_callable(item.operator) if isinstance(item, Callee) else item
            for item in self.table
        ]

    def moved(self, sources: Mapping[str, str]) -> "TranslatedGraph":
        """A copy of this graph whose nodes come from other lines of source."""

        def move(graph: Graph) -> Graph:
            nodes = [n._replace(source=sources.get(n.source, n.source)) for n in graph.nodes]
            return replace(graph, nodes=nodes, bodies=list(map(move, graph.bodies)))

        if all(old == new for old, new in sources.items()):
            return self
        graph = move(self.graph)
        return replace(self, graph=graph, digest=digest_of(graph))
