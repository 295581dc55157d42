"""A deep transformer with and without its layers marked as regions, for --first-calls."""

import torch

from suites.models import GqaLayer, GqaModel
from workload import Target, Workload


class MarkedLayer(GqaLayer):
    forward = torch.compiler.nested_compile_region(GqaLayer.forward)


def deep(t: Target, layer: type[GqaLayer]) -> Workload:
    model = GqaModel(512, 128, 0)
    model.layers.extend(layer(128, 8, 4) for _ in range(32))
    return Workload(t.place(model), (t.ids(512, 2, 64), t.ids(512, 2, 64)), train=True)


def unmarked_layers(t: Target) -> Workload:
    return deep(t, GqaLayer)


def marked_layers(t: Target) -> Workload:
    return deep(t, MarkedLayer)


WORKLOADS = [unmarked_layers, marked_layers]
