"""Translates an FX graph of ATen operators into plain data for the compiler."""

import operator
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from fusewire import _torch
from fusewire._graph import NO_VALUE, Argument, Effect, Graph, Input, Node
from fusewire._importer import collectives, higher_order, streams
from fusewire._importer.operation import SIZE_CHECKS, Operation
from fusewire._importer.values import (
    DTYPE_NAMES,
    Translated,
    Values,
    is_strided,
    leaves,
    sizes_in,
    value_ids,
)
from fusewire._runtime import host
from fusewire._support.source_lines import module_path, source_line
from fusewire._torch import aot


def has_size_from_data(node: fx.Node) -> bool:
    maker = node.all_input_nodes[0] if node.target is operator.getitem else node
    return bool(maker.meta.get("unbacked_bindings"))


def with_mutations(module: fx.GraphModule, inputs: Mapping[str, Input]) -> dict[str, Input]:
    mutated = aot.mutated_inputs(module)
    return {**inputs, **{n: inputs.get(n, Input())._replace(is_mutated=True) for n in mutated}}


class Importer:
    """Importers of bodies share their parent's `table`, which starts with the host functions."""

    def __init__(
        self, module: fx.GraphModule, services: host.Services, table: list[Any] | None = None
    ) -> None:
        self.table = services.host_functions() if table is None else table
        self.output_places: list[int] = []
        is_deterministic = torch.are_deterministic_algorithms_enabled()
        self.graph = Graph(
            is_deterministic,
            is_deterministic and torch.utils.deterministic.fill_uninitialized_memory,  # type: ignore[attr-defined]
            DTYPE_NAMES[torch.get_default_dtype()],
            host.saturates_e4m3(),
            _torch.rebuilds_views_at_absolute_offsets(),
        )
        self.values = Values(self.graph, self.table, services.device_id)
        self.streams: list[int] = []
        self._module = module
        self.services = services
        self._attributes: dict[fx.Node, Any] = {}
        self._bodies: dict[Hashable, int] = {}
        self.nodes_of: dict[fx.Node, range] = {}
        # Tracing folds what an assert promises into its symbols, and then the assert itself. So
        # numbers that come from data are also kept as Python computes them.
        self._unfolded: dict[fx.Node, Argument] = {}
        self._after: Mapping[str, Any] = {}

    def run(self, saved: Mapping[str, Input], visible_outputs: int | None) -> None:
        placeholders = self._module.graph.find_nodes(op="placeholder")
        for node, traced in zip(placeholders, self._learn_inputs(placeholders), strict=True):
            self._add_input(node, traced, saved.get(node.name, Input()))
        output = self._module.graph.output_node()
        self._meet_streams(output)
        outputs = list(leaves(self._walk(self._module)))
        self._meet_streams(output)
        self._add_outputs(outputs, visible_outputs)

    def attribute(self, given: Any) -> Any:
        return self._attributes.get(given) if isinstance(given, fx.Node) else given

    def body(self, given: Any) -> int:
        """Each subgraph is imported once, however often it is called."""
        module = self.attribute(given)
        if id(module) not in self._bodies:
            inner = Importer(module, self.services, self.table)
            inner.run({}, None)
            inner.graph.outputs = [inner.graph.outputs[index] for index in inner.output_places]
            inner.graph.visible_outputs = len(inner.graph.outputs)
            # Tracing at times makes two modules of one body.
            is_closed = not module.graph.find_nodes(op="get_attr")
            key = (module.code, tuple(inner.graph.values)) if is_closed else id(module)
            if key not in self._bodies:
                self._bodies[key] = len(self.graph.bodies)
                self.graph.bodies.append(inner.graph)
            self._bodies[id(module)] = self._bodies[key]
        return self._bodies[id(module)]

    def inline(self, module: fx.GraphModule, arguments: Iterable[Any], after: Any) -> Argument:
        """Adds the module's work, to run after the nodes that are the leaves of `after`."""
        for node, given in zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True):
            self.values.meanings[node] = self.values.argument(given)
        earlier = [node for node in leaves(after) if isinstance(node, fx.Node)]
        outer = self._after
        self._after = {
            "after_values": outer.get("after_values", [])
            + value_ids(self.values.argument(earlier)),
            "after_nodes": outer.get("after_nodes", [])
            + [index for node in earlier for index in self.nodes_of.get(node, ())],
        }
        result = self.values.argument(self._walk(module))
        self._after = outer
        return result

    def _walk(self, module: fx.GraphModule) -> Any:
        for node in module.graph.nodes:
            first = len(self.graph.nodes)
            if node.op == "get_attr":
                self._add_attribute(node, operator.attrgetter(str(node.target))(module))
            elif node.op == "call_function":
                self.values.meanings[node] = self._meaning_of_call(node)
                self.nodes_of[node] = range(first, len(self.graph.nodes))
        return module.graph.output_node().args[0]

    def _learn_inputs(self, placeholders: Iterable[fx.Node]) -> list[Any]:
        """What was traced of each. An integer that passes 64 bits stays an object of Python's."""
        sizes = self.values.size
        traced = [node.meta.get("val", object()) for node in placeholders]
        sizes.note_extents(size for each in filter(is_strided, traced) for size in sizes_in(each))
        for index, number in enumerate(traced):
            if _torch.is_size(number) and not sizes.may_fit(number):
                traced[index] = object()
            elif _torch.is_size(number) and not sizes.is_exact(number):
                sizes.make_symbol(number)
        self.values.learn_sizes(traced)
        return traced

    def _add_input(self, node: fx.Node, traced: Any, form: Input) -> None:
        is_literal = isinstance(traced, int | float)
        value = NO_VALUE if is_literal else self.values.add(traced)
        self.values.meanings[node] = (
            self.values.argument(traced) if is_literal else ("value", value)
        )
        self.graph.inputs.append(form._replace(value=value))

    def _add_attribute(self, node: fx.Node, attribute: Any) -> None:
        self._attributes[node] = attribute
        if isinstance(attribute, torch.Tensor):
            self.graph.constants.append(self.values.in_table(attribute))
            self._add_input(node, node.meta.get("val", attribute), Input(is_static=True))
        else:
            self.values.meanings[node] = self.values.argument(attribute)

    def _meaning_of_call(self, node: fx.Node) -> Argument:
        if node.target is operator.getitem:
            whole = self.values.argument(node.args[0])
            if isinstance(whole, list | dict):
                return whole[node.args[1]]  # type: ignore[index]
        traced = node.meta.get("val", object() if node.users else None)
        operation = Operation(node, node.target, node.args, node.kwargs, traced)
        if operation.is_host_call:
            operation = self._with_unfolded_arguments(operation)
        if type(traced) is int or _torch.is_size(traced):
            return self._add_integer(operation)
        if not operation.name.startswith("streams."):
            return self.add(operation)
        self._meet_streams(node)
        meaning = self.add(operation)
        self._meet_streams(node)
        return meaning

    def _meet_streams(self, node: fx.Node) -> None:
        if self.streams:
            barrier = {"effect": int(Effect.MUTATES)}
            self.add(Operation(node, streams.meet, self.streams, {}, None, barrier))

    def _with_unfolded_arguments(self, operation: Operation) -> Operation:
        def unfolded(given: Any) -> Any:
            is_kept = isinstance(given, fx.Node) and given in self._unfolded
            return Translated(self._unfolded[given]) if is_kept else given

        if not all(isinstance(a, fx.Node | int | float | str | None) for a in operation.args):
            return operation
        return replace(operation, args=[unfolded(given) for given in operation.args])

    def _add_integer(self, operation: Operation) -> Argument:
        size, sizes = operation.traced, self.values.size
        fits = type(size) is int or sizes.may_fit(size)
        is_known = type(size) is int or (fits and sizes.is_known(size) and sizes.is_exact(size))
        inputs = operation.node.all_input_nodes
        from_data = operation.target is torch.ops.aten._local_scalar_dense.default or any(
            given in self._unfolded or has_size_from_data(given) for given in inputs
        )
        if is_known and not from_data and operation.effect == Effect.NONE:
            return self.values.argument(size)
        number = self._unfolded[operation.node] = self.add(replace(operation, traced=object()))
        if is_known:
            return self.values.argument(size)
        if not fits:
            return number
        sizes.make_symbol(size)
        return self.add(operation.calling(int, Translated(number), traced=size, builtin="identity"))

    def add(self, operation: Operation) -> Argument:
        is_higher_order = isinstance(operation.target, _torch.HigherOrderOperator)
        meaning = (higher_order if is_higher_order else collectives).translate(self, operation)
        if meaning is not NotImplemented:
            return meaning
        return self.add_node(operation, *operation.flattened())

    def add_node(
        self, operation: Operation, callee: Any, arguments: list[Any], keywords: list[str]
    ) -> Argument:
        translated = [self.values.argument(argument) for argument in arguments]
        results: list[int] = []
        meaning = self.values.results(operation.traced, results)
        if getattr(operation.target, "is_view", False):
            self.values.share_storage(translated[0], results)
        node = Node(
            name=operation.name,
            source=source_line(operation.node.meta.get("stack_trace") or ""),
            module=module_path(operation.node.meta),
            callee=self.values.in_table(callee),
            effect=int(operation.effect),
            is_host_call=operation.is_host_call,
            arguments=translated,
            keywords=keywords,
            results=results,
            checks_sizes=operation.target in SIZE_CHECKS,
            needs_contiguous=operation.needs_contiguous,
            hazard=int(operation.hazard),
        )
        self.append(node._replace(**operation.settings))
        return meaning

    def append(self, node: Node) -> None:
        self.graph.nodes.append(node._replace(**self._after))

    def _exact(self, output: Any) -> Argument:
        """A number that comes from data may pass 64 bits, and no guard can tell."""
        is_unfolded = isinstance(output, fx.Node) and output in self._unfolded
        size = output.meta.get("val") if is_unfolded else None
        may_wrap = isinstance(size, torch.SymInt) and not self.values.size.is_small(size)
        return self._unfolded[output] if may_wrap else self.values.argument(output)

    def _add_outputs(self, outputs: list[Any], visible: int | None) -> None:
        indices: dict[int, int] = {}
        for position, output in enumerate(outputs):
            if id(output) not in indices:
                indices[id(output)] = len(self.graph.outputs)
                self.graph.outputs.append(self._exact(output))
            self.output_places.append(indices[id(output)])
            if visible is None or position < visible:
                self.graph.visible_outputs = len(self.graph.outputs)
