"""The platforms that a graph is compiled for."""

import torch

from fusewire import _core
from fusewire._graph import CPU, Graph
from fusewire._runtime.host import Services


def with_bodies(graph: Graph) -> list[Graph]:
    graphs = [graph]
    for each in graphs:
        graphs.extend(each.bodies)
    return graphs


def gpus_of(graph: Graph) -> list[int]:
    devices = (value.device for each in with_bodies(graph) for value in each.values)
    return [device for device in dict.fromkeys(devices) if device != CPU]


def platforms_for(graph: Graph, services: Services) -> tuple[_core.Platform, _core.Platform | None]:
    """The CPU, and the graph's first GPU if it has one."""
    gpus = gpus_of(graph)
    cpu = services.cpu_platform(torch.get_num_threads())
    return cpu, services.gpu_platform(gpus[0]) if gpus else None


def unlike_gpus(graph: Graph, services: Services) -> dict[int, _core.Platform]:
    """The graph's GPUs that are of another model than its first."""
    gpus = {index: services.gpu_platform(index) for index in gpus_of(graph)}
    first = next((gpu.target.text() for gpu in gpus.values()), None)
    return {index: gpu for index, gpu in gpus.items() if gpu.target.text() != first}
