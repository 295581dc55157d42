"""A graph after import: all that the compiler and the executor need, with no FX in it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fusewire import _core, _torch
from fusewire._autograd.lending import Exposure
from fusewire._graph import Graph, UserKernel
from fusewire._importer.table import Callee
from fusewire._importer.values import value_ids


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
    # For each input of a backward that the forward saves, its index among the forward's outputs.
    saved_outputs: Mapping[int, int]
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
        return self.with_graph(move(self.graph))

    def with_graph(self, graph: Graph) -> "TranslatedGraph":
        return self if graph == self.graph else replace(self, graph=graph, digest=digest_of(graph))

    def after(self, forward: "TranslatedGraph", built: _core.Compilation) -> "TranslatedGraph":
        """This backward, taking each saved tensor in the form that its forward now gives."""
        inputs, handed_on = list(self.graph.inputs), {given.value for given in forward.graph.inputs}
        arrangements, donated = built.output_arrangements, built.donated_outputs
        for index, output in self.saved_outputs.items():
            form = arrangements[output]
            inputs[index] = inputs[index]._replace(order=form.order, padding=form.padding)
            if handed_on.isdisjoint(value_ids(forward.graph.outputs[output])):
                inputs[index] = inputs[index]._replace(is_donated=donated[output])
        return self.with_graph(replace(self.graph, inputs=inputs))
