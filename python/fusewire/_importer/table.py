"""The items of the executor's table, and which of them another process can unpickle."""

import types
from dataclasses import dataclass
from typing import Any

import torch

from fusewire import _torch

PLAIN_CONSTANTS = (torch.dtype, torch.device, torch.layout, torch.memory_format, int, complex)
STABLE_PACKAGES = ("fusewire", "torch", "_operator", "math", "builtins")


@dataclass(frozen=True)
class Callee:
    """An operator in the table. It is pickled by name."""

    operator: _torch.OpOverload

    def __reduce__(self) -> tuple[Any, ...]:
        return callee_named, (str(self.operator),)


def callee_named(name: str) -> Callee:
    namespace, packet, overload = name.split(".")
    return Callee(getattr(getattr(getattr(torch.ops, namespace), packet), overload))


def is_portable(item: Any) -> bool:
    """True if another process can rebuild it from its pickle."""
    if isinstance(item, types.FunctionType | types.BuiltinFunctionType | type):
        package = (item.__module__ or "").partition(".")[0]
        return package in STABLE_PACKAGES and "<" not in item.__qualname__
    return (
        item is None or type(item) is torch.Tensor or isinstance(item, (Callee, *PLAIN_CONSTANTS))
    )
