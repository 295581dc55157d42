"""Moves gradients into the forward, for a tangent of 1, and has the backward scale them."""

from collections.abc import Collection
from typing import Any

import torch
from torch import fx

from fusewire import _torch
from fusewire._autograd.saving import inherit_provenance
from fusewire._importer.values import traced_value

aten = torch.ops.aten


def ancestors(roots: Collection[fx.Node], stops: Collection[fx.Node]) -> set[fx.Node]:
    found, pending = set(roots), list(roots)
    while pending:
        more = [n for n in pending.pop().all_input_nodes if n not in found and n not in stops]
        found.update(more)
        pending += more
    return found


def call_before(place: fx.Node, target: Any, *args: Any, **options: Any) -> fx.Node:
    with place.graph.inserting_before(place):
        node = place.graph.call_function(target, args, options)
    traced = traced_value(args[0])
    with _torch.without_guards(traced):
        node.meta["val"] = target(*map(traced_value, args), **options)
    inherit_provenance(node, place)
    return node


def scaled(place: fx.Node, gradient: fx.Node, tangent: fx.Node) -> fx.Node:
    """A product with a half type would round the tangent to that first."""
    dtype = traced_value(gradient).dtype
    if dtype.itemsize > 2:
        return call_before(place, aten.mul.Tensor, gradient, tangent)
    wide = call_before(place, aten._to_copy.default, gradient, dtype=torch.float32)
    product = call_before(place, aten.mul.Tensor, wide, tangent)
    return call_before(place, aten._to_copy.default, product, dtype=dtype)


def move(
    tangent: fx.Node,
    gradients: Collection[fx.Node],
    forward: dict[fx.Node, None],
    backward: set[fx.Node],
) -> list[fx.Node]:
    """Changes the graph and its two parts, and gives the nodes that the forward must save."""
    graph, like = tangent.graph, traced_value(tangent)
    needed = ancestors(gradients, forward)
    order = [node for node in graph.nodes if node in needed and node is not tangent]
    with graph.inserting_before(next(node for node in order if node in backward)):
        one = graph.call_function(
            aten.ones.default, ([],), {"dtype": like.dtype, "device": like.device}
        )
    one.meta["val"] = like.new_ones(())
    copies = {tangent: one}
    for node in filter(backward.__contains__, order):
        with graph.inserting_before(node):
            copy = copies[node] = graph.node_copy(node, lambda given: copies.get(given, given))
        copy.meta["partitioner_tag"] = "is_forward"
    forward.update(dict.fromkeys([one, *(copies.get(node, node) for node in order)]))

    for node in gradients:
        product = scaled(node, copies[node], tangent)
        backward.update(ancestors([product], {tangent, *forward}))
        node.replace_all_uses_with(product)
    for node in reversed(order):
        if not node.users:
            backward.remove(node)
            graph.erase_node(node)
    return [copies[node] for node in gradients]
