"""A traced graph as plain data. It mirrors src/lower/aten_graph.h."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from typing import Any, NamedTuple, TypeAlias

CPU = -1
NO_VALUE = -1

# An int, ("symbol", id, low, high, hint), or an operation such as ("+", a, b).
Size: TypeAlias = int | tuple[Any, ...]
# A literal, a list of arguments, ("value", id), ("size", Size) or ("host", index, text).
Argument: TypeAlias = bool | int | float | str | list[Any] | tuple[Any, ...] | None


class Effect(IntEnum):
    NONE = 0
    ORDERED = 1
    MUTATES = 2


class Hazard(IntFlag):
    NONE = 0
    TAGGED_UNSAFE = 1
    RANDOM = 2
    MAY_COMMUNICATE = 4


class Value(NamedTuple):
    """An integer if `size` is set, else a tensor or, by default, some other object."""

    size: Size | None = None
    dtype: str = "object"
    device: int = CPU
    sizes: tuple[Size, ...] = ()
    strides: tuple[Size, ...] = ()
    offset: Size = 0
    storage: int = NO_VALUE


class Input(NamedTuple):
    value: int = NO_VALUE
    order: Sequence[int] = ()
    padding: int = 0
    is_donated: bool = False
    is_static: bool = False
    is_mutated: bool = False


class Collective(NamedTuple):
    kind: str
    ranks: int
    group: str
    may_share_call: bool


class Node(NamedTuple):
    name: str
    source: str
    module: str
    callee: int
    effect: int
    is_host_call: bool
    arguments: list[Argument]
    keywords: list[str]
    results: list[int]
    mutations: Sequence[tuple[int, int]] = ()
    builtin: str = "none"
    bodies: Sequence[int] = ()
    after_values: Sequence[int] = ()
    after_nodes: Sequence[int] = ()
    checks_sizes: bool = False
    is_replayed: bool = False
    needs_contiguous: bool = False
    hazard: int = 0
    written: Sequence[tuple[int, int]] | None = None
    collective: Collective | None = None
    is_wait: bool = False


# These five mirror src/userkernel/user_kernel.h.
class Parameter(NamedTuple):
    """A kernel's parameter, whose type is "pointer", "tensor_map" or the name of a dtype."""

    type: str
    place: int
    is_specialized: bool


class TensorMap(NamedTuple):
    element_type: int
    element_bytes: int
    swizzle: int
    box: Sequence[int]


class Binary(NamedTuple):
    name: str
    image: bytes
    threads: int
    cluster: int
    shared_bytes: int
    scratch_bytes: int
    is_cooperative: bool
    tensor_maps: Sequence[TensorMap]
    parameters: Sequence[Parameter] = ()


class KernelConfig(NamedTuple):
    ir: str
    parameters: Sequence[Parameter]
    grid: Sequence[int]


class UserKernel(NamedTuple):
    name: str
    argument_names: Sequence[str]
    configs: Sequence[KernelConfig]
    tuning_keys: Sequence[int]
    compiler: Any


@dataclass
class Graph:
    deterministic: bool
    fills_empty: bool
    default_float: str
    saturates_e4m3: bool
    keeps_output_offsets: bool
    values: list[Value] = field(default_factory=list)
    inputs: list[Input] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Argument] = field(default_factory=list)
    visible_outputs: int = 0
    unguarded_symbols: list[int] = field(default_factory=list)
    constants: list[int] = field(default_factory=list)
    bodies: list["Graph"] = field(default_factory=list)


class Phase(IntEnum):
    FORWARD = 0
    CHECKPOINTED = 1
    EITHER = 2
    BACKWARD = 3


class JointGraph(NamedTuple):
    """A forward and its backward in one graph. It mirrors src/partition/partition.h."""

    graph: Graph
    phases: list[int]
    tangents: list[int]
    gradients: list[int]
    must_save: list[int]
    budget: float
