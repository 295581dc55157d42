"""Finds the graphs that AOTAutograd traces wrongly, so that they can run eagerly."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from fusewire import _torch

aten = torch.ops.aten
UNFOLDS = ("unfold", torch.Tensor.unfold, aten.unfold, aten.unfold.default)


class Mistraced(Exception):
    pass


def nodes_in(module: torch.nn.Module) -> Iterator[fx.Node]:
    for inner in module.modules():
        yield from inner.graph.nodes if isinstance(inner, fx.GraphModule) else ()


def may_write_through_unfold(module: torch.nn.Module) -> bool:
    """For Dynamo's graph. Dynamo has run every operator on its example, but for Triton kernels."""
    nodes = [node for node in nodes_in(module) if node.op.startswith("call")]
    examples = [node.meta.get("example_value") for node in nodes if node.target in UNFOLDS]
    if not examples or any("triton" in str(node.target) for node in nodes):
        return bool(examples)
    return any(x is None or x.is_inference() or _torch.version_of(x) > 0 for x in examples)


def check_unfolds(traced: fx.GraphModule) -> None:
    """Tracing undoes an unfold with its backward, which is right only if the windows tile."""
    for node in nodes_in(traced):
        if node.target is aten.unfold_backward.default:
            given: Any = fx.map_arg(node.args, lambda each: each.meta["val"])
            _, shape, dim, size, step = given
            if not _torch.statically_known_true((size == step) & (shape[dim] % size == 0)):
                raise Mistraced("it writes through an unfold whose windows do not tile")
