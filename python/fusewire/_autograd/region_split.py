"""Splits a nested region's joint graph with no choice made, since it is about to be inlined."""

import operator
from collections.abc import Sequence
from typing import Any

from torch import fx

from fusewire import _torch
from fusewire._tracing.regions import work_of


def forward_nodes(joint: fx.GraphModule, results: Sequence[Any]) -> set[fx.Node]:
    early = {node for node in results if isinstance(node, fx.Node)}
    early.update(n for n in work_of(joint) if n.meta.get("partitioner_tag") == "is_forward")
    early.update(n for n in joint.graph.find_nodes(op="placeholder") if "tangents" not in n.name)
    for node in reversed(joint.graph.nodes):
        if node in early:
            early.update(node.all_input_nodes)
    # A tuple cannot pass from one graph to the other.
    return early | {
        n for n in work_of(joint) if n.target is operator.getitem and n.args[0] in early
    }


def part_of(
    joint: fx.GraphModule, inputs: list[fx.Node], work: list[fx.Node], results: Sequence[Any]
) -> fx.GraphModule:
    graph, copies = fx.Graph(), {}
    for node in inputs:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta = dict(node.meta)
    for node in work:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(fx.map_arg(tuple(results), copies.__getitem__))
    return fx.GraphModule(joint, graph)


def split(joint: fx.GraphModule, outputs: int) -> tuple[fx.GraphModule, fx.GraphModule]:
    """The forward passes on all that the backward reads, and every size that it was given."""
    results: Any = joint.graph.output_node().args[0]
    inputs = joint.graph.find_nodes(op="placeholder")
    early = forward_nodes(joint, results[:outputs])
    late = [node for node in work_of(joint) if node not in early or node.op == "get_attr"]
    read = {given for node in late for given in node.all_input_nodes}
    read.update(results[outputs:], filter(_torch.is_sym_node, inputs))
    passed = [n for n in joint.graph.nodes if n in early and n in read and n.op != "get_attr"]
    numbers = [node for node in passed if _torch.is_sym_node(node)]
    tensors = [node for node in passed if not _torch.is_sym_node(node)]
    forward = part_of(
        joint,
        [node for node in inputs if node in early],
        [node for node in work_of(joint) if node in early],
        [*results[:outputs], *tensors, *numbers],
    )
    tangents = [node for node in inputs if node not in early]
    return forward, part_of(joint, [*numbers, *tensors, *tangents], late, results[outputs:])
