"""Replaces each call of a nested region by a copy of its trace, so that a region costs nothing.

A call stays where the trace does not fit its operands, or has sizes that depend on data.
"""

import operator
import re
from collections.abc import Sequence
from typing import Any, cast

from torch import Tensor, fx

from fusewire import _torch
from fusewire._importer.values import is_strided, nodes_in, sizes_in, traced_value
from fusewire._support.source_lines import MODULE_STACKS, innermost_module
from fusewire._torch import regions
from fusewire._torch.regions import REGIONS

# The halves of a region that was partitioned alone have this key in their meta.
STAYS_A_CALL = "fusewire_stays_a_call"
# A call's place in the forward or the backward, and its checkpoint, hold for all its work.
INHERITED = ("partitioner_tag", "recompute", "ac_graph_id")


def calls_in(module: fx.GraphModule) -> list[fx.Node]:
    return module.graph.find_nodes(op="call_function", target=REGIONS.invoke) if REGIONS else []


def work_of(module: fx.GraphModule) -> list[fx.Node]:
    return [node for node in module.graph.nodes if node.op not in ("placeholder", "output")]


def can_be_copied(body: fx.GraphModule) -> bool:
    """All copies would share a symbol that comes from data."""
    return (
        bool(REGIONS)
        and STAYS_A_CALL not in body.meta
        and not any(
            node.meta.get("unbacked_bindings") or "with_effects" in str(node.target)
            for node in nodes_in(body)
        )
    )


def are_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    pairs = zip(first, second, strict=True)
    return len(first) == len(second) and all(_torch.statically_known_true(a == b) for a, b in pairs)


def fits(given: Any, expected: Any, may_move: bool) -> bool:
    if not isinstance(expected, Tensor):
        return not _torch.is_size(expected) or are_equal([given], [expected])
    return (
        is_strided(given)
        and is_strided(expected)
        and (given.dtype, given.device) == (expected.dtype, expected.device)
        and (given.is_conj(), given.is_neg()) == (expected.is_conj(), expected.is_neg())
        and are_equal(sizes_in(given), sizes_in(expected))
        and (may_move or are_equal([given.storage_offset()], [expected.storage_offset()]))
    )


class Instance:
    """The fake tensors of one call. They share memory with its operands, and with no other call."""

    def __init__(self) -> None:
        # Each traced storage leads to this call's, and to a shift in bytes.
        self._storages: dict[int, tuple[Any, Any]] = {}

    def bind(self, expected: Any, given: Any) -> bool:
        """False if tensors that shared memory in the trace do not in this call."""
        if not is_strided(expected):
            return True
        shift = (given.storage_offset() - expected.storage_offset()) * given.itemsize
        place = given.untyped_storage(), shift
        storage, known = self._storages.setdefault(_torch.storage_identity(expected), place)
        return storage is place[0] and are_equal([known], [shift])

    def of(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)([self.of(item) for item in value])
        if isinstance(value, dict):
            return {name: self.of(item) for name, item in value.items()}
        if not is_strided(value):
            return value
        key = _torch.storage_identity(value)
        with regions.making_fakes(value):
            if key not in self._storages:
                self._storages[key] = regions.storage_like(value), 0
            storage, shift = self._storages[key]
            offset = value.storage_offset() + shift // value.itemsize
            return regions.on_storage(value, storage, offset)


def instance_for(call: fx.Node, body: fx.GraphModule) -> Instance | None:
    instance = Instance()
    may_move = not any("as_strided" in str(node.target) for node in body.graph.nodes)
    for node, operand in zip(body.graph.find_nodes(op="placeholder"), call.args[2:], strict=True):
        expected, given = traced_value(node), traced_value(operand)
        if not (fits(given, expected, may_move) and instance.bind(expected, given)):
            return None
    results: Any = body.graph.output_node().args[0]
    for part in call.users:
        if part.target is not operator.getitem:
            return None
        # A result keeps the storage that its views were traced on. A saved tensor has none yet.
        result, seen = traced_value(results[part.args[1]]), traced_value(part)
        if is_strided(result) and _torch.storage_identity(result) != _torch.storage_identity(seen):
            if not fits(seen, result, may_move=False):
                return None
            instance.bind(result, seen)
    return instance


def body_of(module: fx.GraphModule, call: fx.Node) -> fx.GraphModule:
    return operator.attrgetter(str(cast(fx.Node, call.args[0]).target))(module)


def substitute(old: fx.Node, new: Any) -> None:
    """`new` may be None or a number."""
    for user in list(old.users):
        user.args, user.kwargs = fx.map_arg(
            (user.args, user.kwargs), lambda given: new if given is old else given
        )
    old.graph.erase_node(old)


def replace_by_body(module: fx.GraphModule, call: fx.Node) -> list[fx.Node]:
    """Gives the new nodes."""
    graph, body, holder = module.graph, body_of(module, call), cast(fx.Node, call.args[0])
    inputs, work = body.graph.find_nodes(op="placeholder"), work_of(body)
    copies: dict[fx.Node, Any] = dict(zip(inputs, call.args[2:], strict=True))
    with graph.inserting_before(call):
        for node in work:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            if node.op == "get_attr":
                copies[node].target = f"{holder.target}.{node.target}"
    results: Any = fx.map_arg(body.graph.output_node().args[0], copies.__getitem__)
    for part in [user for user in call.users if user.target is operator.getitem]:
        substitute(part, results[part.args[1]])
    substitute(call, results)
    if not holder.users:
        graph.erase_node(holder)
    return [copies[node] for node in work]


def flatten_nested(module: fx.GraphModule) -> None:
    """Inlines the regions inside regions, in Dynamo's graph. AOTAutograd would run their forwards
    again in the backward, with other random numbers."""
    for body in {body_of(module, call) for call in calls_in(module)}:
        while calls := calls_in(body):
            replace_by_body(body, calls[0])
            body.recompile()
    for inner in module.children():
        if isinstance(inner, fx.GraphModule):
            flatten_nested(inner)


def inherit(meta: dict[str, Any], call: fx.Node, first_module: str) -> None:
    """The trace has the checkpoints and modules of the region's first call, in `first_module`."""
    if "ac_graph_id" in meta:
        meta["ac_graph_id"] = call.name, meta["ac_graph_id"]
    meta.update((key, call.meta[key]) for key in INHERITED if key in call.meta)
    for key in filter(meta.get, MODULE_STACKS):
        name, (path, kind) = next(reversed(meta[key].items()))
        meta[key] = {name: (path.replace(first_module, innermost_module(call.meta), 1), kind)}


def inline_all(module: fx.GraphModule) -> None:
    """Inlines the regions of a graph of AOTAutograd's."""
    if not (calls := calls_in(module)):
        return
    first_modules: dict[str, str] = {}
    for call in calls:
        body = body_of(module, call)
        # A backward is traced with the modules of its forward.
        name = re.sub(r"^partitioned_|[fb]w_|(?<=\d)_\d+$", "", str(call.args[1]))
        first = first_modules.setdefault(name, innermost_module(call.meta))
        if instance := can_be_copied(body) and instance_for(call, body):
            for node in replace_by_body(module, call):
                if node.op != "get_attr" and "val" in node.meta:
                    node.meta["val"] = instance.of(node.meta["val"])
                inherit(node.meta, call, first)
    # PyTorch saves what passes from a checkpoint to one with a higher number.
    numbers: dict[Any, int] = {}
    for node in module.graph.nodes:
        if "ac_graph_id" in node.meta:
            node.meta["ac_graph_id"] = numbers.setdefault(node.meta["ac_graph_id"], len(numbers))
    module.recompile()
