"""Translates an FX graph of ATen operators into plain data for the compiler."""

import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import fx

from fusewire import _host, _torch
from fusewire._graph import CPU, NO_VALUE, Argument, Effect, Graph, Input, Node, Value
from fusewire._sizes import SizeTranslator

aten = torch.ops.aten

DTYPE_NAMES = {dtype: name for name, dtype in _host.DTYPES.items()}
FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n(?!  File ")(.*)')
TORCH_FOLDER = str(Path(torch.__file__).parent) + "/"
# Later code may rely on the ranges of sizes that these check.
SIZE_ASSERTS = (aten._assert_scalar.default, aten.sym_constrain_range_for_size.default)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def is_strided(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


def sizes_in(value: Any) -> tuple[int | torch.SymInt, ...]:
    if is_strided(value):
        return (*value.shape, *value.stride())
    return (value,) if isinstance(value, torch.SymInt) else ()


def printable(text: str) -> str:
    """File names may hold bytes that are not text."""
    return text.encode(errors="backslashreplace").decode()


@functools.lru_cache(maxsize=4096)
def source_line(stack_trace: str) -> str:
    """The innermost frame outside PyTorch, as "file:line: code"."""
    frames = FRAME.findall(stack_trace)
    outside = [frame for frame in frames if not frame[0].startswith(TORCH_FOLDER)] or frames
    if not outside:
        return ""
    file, line, code = outside[-1]
    return printable(f"{file}:{line}: {code.strip()}")


def effect_of(target: Any) -> Effect:
    if isinstance(target, _torch.HigherOrderOperator):
        return Effect.ORDERED
    if not isinstance(target, _torch.OpOverload):
        return Effect.NONE
    schema = _torch.schema_of(target)
    if schema.is_mutable or target in SIZE_ASSERTS:
        return Effect.MUTATES
    is_random = torch.Tag.nondeterministic_seeded in target.tags
    is_ordered = is_random or not schema.returns or "c10d" in target.namespace
    return Effect.ORDERED if is_ordered else Effect.NONE


def callee_and_arguments(node: fx.Node) -> tuple[Callable[..., Any], list[Any], list[str]]:
    """All arguments in the schema's order, and the names of the last, which need them."""
    if not isinstance(node.target, _torch.OpOverload):
        return with_containers_restored(node), list(node.all_input_nodes), []
    parameters = _torch.schema_of(node.target).arguments
    rest = [node.kwargs.get(p.name, p.default_value) for p in parameters[len(node.args) :]]
    keywords = [p.name for p in parameters if p.kwarg_only]
    return _torch.fastest_callable(node.target), [*node.args, *rest], keywords


def with_containers_restored(node: fx.Node) -> Callable[..., Any]:
    """A target with no schema may take values in any container, so it gets them one by one."""
    places = {given: place for place, given in enumerate(node.all_input_nodes)}
    target: Any = node.target
    template = (node.args, node.kwargs)

    def call(*values: Any) -> Any:
        args, kwargs = fx.map_arg(template, lambda given: values[places[given]])
        return target(*args, **kwargs)

    return call


class Importer:
    """`table` holds what the executor calls or passes on, and `constants` its further inputs."""

    def __init__(self, module: fx.GraphModule, services: _host.Services) -> None:
        self.table: list[Any] = [services.draw_seeds, _host.scalar_to_tensor]
        self.constants: list[torch.Tensor] = []
        self.output_places: list[int] = []
        self.graph = Graph(0, 1, torch.are_deterministic_algorithms_enabled())
        self._module = module
        self._gpu_is_simulated = services.gpu_is_simulated
        self._size = SizeTranslator()
        self._meanings: dict[fx.Node, Any] = {}
        self._storages: dict[int, int] = {}

    def run(self, input_orders: Mapping[str, list[int]], visible_outputs: int | None) -> None:
        nodes = self._module.graph.nodes
        placeholders = [node for node in nodes if node.op == "placeholder"]
        self._size.learn(s for node in placeholders for s in sizes_in(node.meta.get("val")))
        for node in placeholders:
            self._add_input(node, node.meta.get("val", object()), input_orders.get(node.name, []))
        for node in nodes:
            if node.op == "get_attr":
                self._add_attribute(node)
            elif node.op == "call_function":
                self._add_call(node)
            elif node.op == "output":
                self._add_outputs(list(node.args[0]), visible_outputs)

    def _add_value(self, traced: Any) -> int:
        if isinstance(traced, torch.SymInt):
            value = Value(size=self._size(traced))
        else:
            value = self._describe(traced) if is_strided(traced) else Value()
        self.graph.values.append(value)
        return len(self.graph.values) - 1

    def _describe(self, tensor: torch.Tensor) -> Value:
        device = tensor.device
        is_plain = device.type in ("cpu", "cuda") and not tensor.is_neg()
        index = 0 if self._gpu_is_simulated else CPU
        return Value(
            dtype=DTYPE_NAMES.get(tensor.dtype, "foreign") if is_plain else "foreign",
            device=device.index if device.type == "cuda" else index,
            sizes=tuple(map(self._size, tensor.shape)),
            strides=tuple(map(self._size, tensor.stride())),
            offset=self._size(tensor.storage_offset()),
            storage=self._storages.setdefault(_torch.storage_identity(tensor), len(self._storages)),
        )

    def _add_input(self, node: fx.Node, traced: Any, order: list[int]) -> None:
        is_literal = isinstance(traced, int | float)
        value = NO_VALUE if is_literal else self._add_value(traced)
        self._meanings[node] = self._argument(traced) if is_literal else ("value", value)
        self.graph.inputs.append(Input(value, order))

    def _add_attribute(self, node: fx.Node) -> None:
        attribute = operator.attrgetter(str(node.target))(self._module)
        if isinstance(attribute, torch.Tensor):
            self.constants.append(attribute)
            self._add_input(node, node.meta.get("val", attribute), [])
        else:
            self._meanings[node] = self._argument(attribute)

    def _in_table(self, item: Any) -> int:
        self.table.append(item)
        return len(self.table) - 1

    def _argument(self, given: Any) -> Argument:
        if isinstance(given, fx.Node):
            return self._meanings[given]
        if isinstance(given, list | tuple):
            return [self._argument(item) for item in given]
        if isinstance(given, torch.SymInt):
            return ("size", self._size(given))
        is_small = type(given) is int and -(2**63) <= given < 2**63
        if is_small or given is None or type(given) in (bool, float, str):
            return given
        return ("host", self._in_table(given), printable(repr(given)[:60]))

    def _results(self, traced: Any, values: list[int]) -> Argument:
        if isinstance(traced, list | tuple):
            return [self._results(item, values) for item in traced]
        values.append(NO_VALUE if traced is None else self._add_value(traced))
        return None if traced is None else ("value", values[-1])

    def _add_call(self, node: fx.Node) -> None:
        target, traced = node.target, node.meta.get("val")
        if target is operator.getitem and isinstance(self._argument(node.args[0]), list):
            self._meanings[node] = self._meanings[node.all_input_nodes[0]][node.args[1]]
            return
        is_operator = isinstance(target, _torch.OpOverload | _torch.HigherOrderOperator)
        is_size = type(traced) is int or (
            isinstance(traced, torch.SymInt) and self._size.is_known(traced)
        )
        if is_size and effect_of(target) == Effect.NONE:
            self._meanings[node] = self._argument(traced)
            return
        if "val" not in node.meta and node.users:
            traced = object()

        callee, arguments, keywords = callee_and_arguments(node)
        translated = [self._argument(argument) for argument in arguments]
        self._size.learn(size for leaf in leaves(traced) for size in sizes_in(leaf))
        results: list[int] = []
        self._meanings[node] = self._results(traced, results)
        if getattr(target, "is_view", False):
            self._share_storage(translated[0], results)
        self.graph.nodes.append(
            Node(
                name=str(target) if is_operator else getattr(target, "__name__", str(target)),
                source=source_line(node.meta.get("stack_trace") or ""),
                callee=self._in_table(callee),
                effect=int(effect_of(target)),
                is_service=not is_operator or target in SIZE_ASSERTS,
                arguments=translated,
                keywords=keywords,
                results=results,
            )
        )

    def _share_storage(self, base: Any, views: list[int]) -> None:
        """When the partitioner merges equal nodes, a view's traced storage is the twin's."""
        values = self.graph.values
        for view in views:
            values[view] = values[view]._replace(storage=values[base[1]].storage)

    def _add_outputs(self, outputs: list[Any], visible: int | None) -> None:
        places: dict[int, int] = {}
        for position, output in enumerate(outputs):
            if id(output) not in places:
                places[id(output)] = len(self.graph.outputs)
                self.graph.outputs.append(self._argument(output))
            self.output_places.append(places[id(output)])
            if visible is None or position < visible:
                self.graph.visible_outputs = len(self.graph.outputs)
