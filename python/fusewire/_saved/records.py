"""Pickles that name nothing inside Fusewire, so that a later release may move or rename anything.

Our objects are written by the keys of the two tables below and the names of their fields. Those are
the stored format: a new field needs a default, and any other change a new FORMAT and a migration.
"""

import dataclasses
import io
import pickle
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

from fusewire import _core, _graph, _torch
from fusewire._autograd.lending import Exposure
from fusewire._driver.settings import Settings
from fusewire._driver.trace_cache import CompiledGraph
from fusewire._driver.translated import TranslatedGraph
from fusewire._importer import collectives, saving_functions, streams
from fusewire._importer.table import Callee, callee_named
from fusewire._runtime import host
from fusewire._saved.triton_sources import TritonSource
from fusewire._tracing.aliasing import Conditions, TracedAliasing


class Contents(NamedTuple):
    """All that stands for one graph of Dynamo's."""

    settings: Settings
    threads: int
    graphs: list[TranslatedGraph]  # An inference graph, or a forward and its backward.
    wrappers: bytes  # AOTAutograd's entry, unless its wrappers have no work.
    conditions: Conditions | None
    eager: bytes  # Dynamo's own graph, for calls that break the conditions.


RECORDS: dict[str, Any] = {
    "aliasing": TracedAliasing,
    "collective": _graph.Collective,
    "conditions": Conditions,
    "contents": Contents,
    "exposure": Exposure,
    "graph": _graph.Graph,
    "input": _graph.Input,
    "kernel_config": _graph.KernelConfig,
    "node": _graph.Node,
    "parameter": _graph.Parameter,
    "settings": Settings,
    "translated": TranslatedGraph,
    "triton_source": TritonSource,
    "user_kernel": _graph.UserKernel,
    "value": _graph.Value,
}
FUNCTIONS: dict[str, Any] = {
    "from_bits": saving_functions.fusewire_from_bits,
    "meet_streams": streams.meet,
    "rng_state": host.rng_state,
    "supply": saving_functions.fusewire_supply,
    "swap_rng_state": host.swap_rng_state,
    "temporary": saving_functions.fusewire_temporary,
    "to_bits": saving_functions.fusewire_to_bits,
    **{f"collective_{start.__name__}": start for start in collectives.STARTS.values()},
}
KEYS = {item: key for key, item in (RECORDS | FUNCTIONS).items()}
FIELDS = {
    kind: getattr(kind, "_fields", None) or tuple(f.name for f in dataclasses.fields(kind))
    for kind in RECORDS.values()
}


def is_ours(item: Any) -> bool:
    return (getattr(item, "__module__", None) or "").partition(".")[0] == "fusewire"


class Writer(pickle.Pickler):
    def persistent_id(self, item: Any) -> Any:
        kind = type(item)
        if fields := FIELDS.get(kind):
            return KEYS[kind], fields, [getattr(item, name) for name in fields]
        if kind is types.FunctionType and is_ours(item):
            return "function", KEYS[item]
        if not is_ours(kind):
            return None
        if kind is Callee:
            return "operator", str(item.operator)
        if kind is CompiledGraph:
            return "compiled", item.translated.kind
        from fusewire._triton import Given

        assert kind is Given, f"{kind} has no stored form"
        return "given", item.place, item.type, item.block


class Reader(pickle.Unpickler):
    """`compiled` has the graphs that AOTAutograd's entry refers to, by their kinds."""

    def __init__(self, data: bytes, compiled: Mapping[str, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._compiled = compiled

    def persistent_load(self, written: Any) -> Any:
        key, first, *rest = written
        if key in RECORDS:
            return RECORDS[key](**dict(zip(first, rest[0], strict=True)))
        if key == "function":
            return FUNCTIONS[first]
        if key == "operator":
            return operator_named(first)
        if key == "compiled":
            return self._compiled[first]
        from fusewire._triton import Given

        return Given(first, *rest)


def operator_named(name: str) -> Callee:
    try:
        return callee_named(name)
    except AttributeError:
        raise _core.Error(
            f"the saved function calls the operator {name}, which is not registered. Import the "
            "module that defines it before you load the function"
        ) from None


def dumps(item: Any) -> bytes:
    file = io.BytesIO()
    with _torch.outside_tracing():
        Writer(file, protocol=5).dump(item)
    return file.getvalue()


def loads(data: bytes, compiled: Mapping[str, Any]) -> Any:
    with _torch.outside_tracing():
        return Reader(data, compiled).load()
