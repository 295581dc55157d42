"""Translates PyTorch's functional collectives, and starts them for the executor."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import fx

from fusewire import _core, _torch
from fusewire._graph import CPU, Collective, Effect
from fusewire._importer.operation import Operation
from fusewire._importer.values import is_native, leaves, nodes_in, traced_value

if TYPE_CHECKING:
    from fusewire._importer.fx_import import Importer

Tensors = list[torch.Tensor]
ops = _torch.collectives


# Each takes a list, so that a bucket is called as its members would be.
def all_reduce(tensors: Tensors, *rest: Any) -> Any:
    if len(tensors) == 1:
        return ops.all_reduce_.default(tensors[0], *rest)
    return ops.all_reduce_coalesced_.default(tensors, *rest)


def all_gather(tensors: Tensors, *rest: Any) -> Any:
    if len(tensors) == 1:
        return ops.all_gather_into_tensor.default(tensors[0], *rest)
    return ops.all_gather_into_tensor_coalesced.default(tensors, *rest)


def reduce_scatter(tensors: Tensors, *rest: Any) -> Any:
    if len(tensors) == 1:
        return ops.reduce_scatter_tensor.default(tensors[0], *rest)
    return ops.reduce_scatter_tensor_coalesced.default(tensors, *rest)


def all_to_all(tensors: Tensors, *rest: Any) -> Any:
    return ops.all_to_all_single.default(tensors[0], *rest)


def broadcast(tensors: Tensors, *rest: Any) -> Any:
    return ops.broadcast_.default(tensors[0], *rest)


# The functions' names are those of Collective::Kind in src/ir/program.h.
STARTS: dict[str, Callable[..., Any]] = {
    "all_reduce": all_reduce,
    "all_reduce_coalesced": all_reduce,
    "all_gather_into_tensor": all_gather,
    "all_gather_into_tensor_coalesced": all_gather,
    "reduce_scatter_tensor": reduce_scatter,
    "reduce_scatter_tensor_coalesced": reduce_scatter,
    "all_to_all_single": all_to_all,
    "broadcast": broadcast,
}
WITH_COALESCED_FORM = ("all_reduce", "all_gather_into_tensor", "reduce_scatter_tensor")
WAITS = ("wait_tensor", "wait_tensors")
IN_PLACE_FORMS = {
    "all_reduce_": "all_reduce",
    "all_reduce_coalesced_": "all_reduce_coalesced",
    "broadcast_": "broadcast",
    "all_gather_into_tensor_out": "all_gather_into_tensor",
    "reduce_scatter_tensor_out": "reduce_scatter_tensor",
}


def name_of(target: Any) -> str:
    """The name of a functional collective, or an empty string for any other target."""
    return str(target).split(".")[1] if _torch.namespace_of(target) == ops.name else ""


def is_start(node: fx.Node) -> bool:
    return name_of(node.target) not in ("", *WAITS)


def describe(op: Operation) -> Collective:
    name, (inputs, *_) = name_of(op.target), op.args
    names = [parameter.name for parameter in _torch.schema_of(op.target).arguments]
    given = traced_value(op.flattened()[1][names.index("group_name")])
    group = _torch.process_group(given)
    device = traced_value(next(leaves(inputs))).device
    backend = _torch.backend_of(group, device)
    coalesces = backend in ("nccl", "fake") or (backend == "gloo" and device.type == "cpu")
    return Collective(
        STARTS[name].__name__,
        group.size(),
        group.group_name,
        coalesces and name in WITH_COALESCED_FORM,
    )


def is_understood(op: Operation) -> bool:
    inputs = list(leaves(op.args[0])) if op.args else []
    return bool(inputs) and all(is_native(traced_value(given)) for given in inputs)


def translate(importer: "Importer", op: Operation) -> Any:
    """NotImplemented for anything but a collective or a wait on ordinary tensors."""
    name = name_of(op.target)
    if (name not in STARTS and name not in WAITS) or not is_understood(op):
        return NotImplemented
    inputs, *rest = op.flattened()[1]
    op = op.setting(effect=int(Effect.ORDERED))
    op = op.setting(is_wait=True) if name in WAITS else op.setting(collective=describe(op))
    return importer.add_node(op, STARTS.get(name), [list(leaves(inputs)), *rest], [])


def guard_small_sizes(
    module: fx.GraphModule, options: _core.Options, device_id: Callable[[torch.device], int]
) -> None:
    """A collective is as large on one rank as on another, but may be symbolic on only one. With
    a guard on whether it is small, each rank runs a graph that buckets it or each one that doesn't.
    """
    for node in nodes_in(module):
        if name_of(node.target) not in WITH_COALESCED_FORM:
            continue
        op = Operation(node, node.target, node.args, node.kwargs, None)
        if not is_understood(op):
            continue
        collective, sent = describe(op), traced_value(op.args[0])
        most = options.most_bytes_to_bucket(collective, device_id(sent.device) != CPU)
        if collective.may_share_call and most is not None:
            _torch.guard_or_false(sent.numel() * sent.element_size() <= most)


@fx.node.has_side_effect
def keep(_results: Any) -> None:
    """Stands in a joint graph as the user of a collective that has no other."""


def keep_unused(joint: fx.Graph) -> None:
    """PyTorch's splitting would drop those collectives, and other ranks would wait for them."""
    for wait in [node for node in joint.nodes if name_of(node.target) in WAITS and not node.users]:
        with joint.inserting_after(wait):
            user = joint.call_function(keep, (wait,))
        is_late = "forward" not in wait.meta.get("partitioner_tag", "")
        user.meta.update(
            val=None, partitioner_tag="must_be_in_backward" if is_late else "must_be_in_forward"
        )


def remove_keepers(module: fx.GraphModule) -> None:
    if keepers := module.graph.find_nodes(op="call_function", target=keep):
        for node in keepers:
            module.graph.erase_node(node)
        module.recompile()


def through_functional_form(name: str) -> Callable[..., Any]:
    def run(*args: Any, out: torch.Tensor | None = None, **kwargs: Any) -> Any:
        targets = args[0] if out is None else out
        results = getattr(ops, name)(*args, **kwargs)
        for target, result in zip(leaves(targets), leaves(results), strict=True):
            target.copy_(ops.wait_tensor(result).view(target.shape))
        return targets

    return run


def replace_in_place_forms(module: fx.GraphModule) -> None:
    """AOTAutograd cannot trace them. Placing their results in memory is our job anyway."""
    for inner in module.modules():
        nodes = inner.graph.nodes if isinstance(inner, fx.GraphModule) else ()
        if found := [node for node in nodes if name_of(node.target) in IN_PLACE_FORMS]:
            for node in found:
                node.target = through_functional_form(IN_PLACE_FORMS[name_of(node.target)])
            inner.recompile()  # type: ignore[operator]
