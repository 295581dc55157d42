"""A graph after import: all that the compiler and the executor need, with no FX in it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from fusewire import _core, _torch
from fusewire._autograd.lending import Exposure
from fusewire._graph import CPU, Graph, UserKernel
from fusewire._importer.table import Callee
from fusewire._runtime.host import Services


def with_bodies(graph: Graph) -> list[Graph]:
    graphs = [graph]
    for each in graphs:
        graphs.extend(each.bodies)
    return graphs


def gpus_of(graph: Graph) -> list[int]:
    devices = (value.device for each in with_bodies(graph) for value in each.values)
    return [device for device in dict.fromkeys(devices) if device != CPU]


def devices_for(graph: Graph, services: Services) -> tuple[_core.Platform, _core.Platform | None]:
    """The CPU, and the graph's first GPU if it has one."""
    gpus = gpus_of(graph)
    cpu = services.cpu_platform(torch.get_num_threads())
    return cpu, services.gpu_platform(gpus[0]) if gpus else None


def unlike_gpus(graph: Graph, services: Services) -> dict[int, _core.Platform]:
    """The graph's GPUs that are of another model than its first."""
    gpus = {index: services.gpu_platform(index) for index in gpus_of(graph)}
    first = next((gpu.target.text() for gpu in gpus.values()), None)
    return {index: gpu for index, gpu in gpus.items() if gpu.target.text() != first}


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
