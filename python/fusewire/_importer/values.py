"""Translates the tensors, numbers and objects of a traced graph."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import fx

from fusewire import _torch
from fusewire._graph import NO_VALUE, Argument, Graph, Value
from fusewire._importer.sizes import SizeTranslator
from fusewire._runtime import host
from fusewire._support.source_lines import printable

DTYPE_NAMES = {dtype: name for name, dtype in host.DTYPES.items()}


class Translated(NamedTuple):
    """Stands among an operator's arguments for one that no FX node has."""

    argument: Argument


def traced_value(given: Any) -> Any:
    return given.meta.get("val") if isinstance(given, fx.Node) else given


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def value_ids(argument: Argument) -> list[int]:
    if isinstance(argument, list):
        return [value for item in argument for value in value_ids(item)]
    return [argument[1]] if isinstance(argument, tuple) and argument[0] == "value" else []


def is_strided(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


def is_native(value: Any) -> bool:
    """True for a tensor that kernels can read and write."""
    return (
        is_strided(value)
        and value.dtype in DTYPE_NAMES
        and value.device.type in ("cpu", "cuda")
        and not value.is_neg()
    )


def nodes_in(module: torch.nn.Module) -> Iterator[fx.Node]:
    """The nodes of a module, and of its bodies of control flow."""
    for inner in module.modules():
        yield from inner.graph.nodes if isinstance(inner, fx.GraphModule) else ()


def sizes_in(value: Any) -> tuple[int | torch.SymInt, ...]:
    if is_strided(value):
        return (*value.shape, *value.stride())
    return (value,) if _torch.is_size(value) else ()


class Values:
    """The values of one graph. `table` holds what the executor calls or passes on."""

    def __init__(
        self, graph: Graph, table: list[Any], device_id: Callable[[torch.device], int]
    ) -> None:
        self.meanings: dict[fx.Node, Any] = {}
        self.size = SizeTranslator(graph.unguarded_symbols)
        self._values = graph.values
        self._table = table
        self.device_id = device_id
        self._storages: dict[int, int] = {}

    def add(self, traced: Any) -> int:
        if _torch.is_size(traced):
            value = Value(size=self.size(traced))
        else:
            value = self._describe(traced) if is_strided(traced) else Value()
        self._values.append(value)
        return len(self._values) - 1

    def _describe(self, tensor: torch.Tensor) -> Value:
        return Value(
            dtype=DTYPE_NAMES[tensor.dtype] if is_native(tensor) else "foreign",
            device=self.device_id(tensor.device),
            sizes=tuple(map(self.size, tensor.shape)),
            strides=tuple(map(self.size, tensor.stride())),
            offset=self.size(tensor.storage_offset()),
            storage=self._storages.setdefault(_torch.storage_identity(tensor), len(self._storages)),
        )

    def in_table(self, item: Any) -> int:
        self._table.append(item)
        return len(self._table) - 1

    def argument(self, given: Any) -> Argument:
        if isinstance(given, fx.Node):
            return self.meanings[given]
        if isinstance(given, Translated):
            return given.argument
        if isinstance(given, list | tuple):
            return [self.argument(item) for item in given]
        if isinstance(given, torch.SymInt):
            return ("size", self.size(given))
        if isinstance(given, str):
            return printable(given)
        is_small = type(given) is int and -(2**63) <= given < 2**63
        if is_small or given is None or type(given) in (bool, float):
            return given
        text = "graph" if isinstance(given, fx.GraphModule) else printable(repr(given)[:60])
        return ("host", self.in_table(given), text)

    def learn_sizes(self, traced: list[Any]) -> None:
        """The executor will read them from these tensors and numbers."""
        self.size.note_extents(s for each in traced if is_strided(each) for s in sizes_in(each))
        self.size.learn(s for each in traced for s in sizes_in(each))

    def results(self, traced: Any, ids: list[int]) -> Argument:
        """Adds a value to `ids` for each leaf. The executor will read their sizes."""
        if isinstance(traced, list | tuple):
            return [self.results(item, ids) for item in traced]
        self.learn_sizes([traced])
        ids.append(NO_VALUE if traced is None else self.add(traced))
        return None if traced is None else ("value", ids[-1])

    def share_storage(self, base: Any, views: list[int]) -> None:
        """When the partitioner merges equal nodes, a view's traced storage is the twin's."""
        if base[0] != "value":  # The conjugate of a number is traced as a view too.
            return
        storage = self._values[base[1]].storage
        for view in views:
            self._values[view] = self._values[view]._replace(storage=storage)
