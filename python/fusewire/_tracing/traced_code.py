"""Tells if tracing a graph runs any Python code but PyTorch's, which a key could not cover."""

import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from fusewire import _torch

OWN_NAMESPACES = ("aten", "prims")
FIXED_PACKAGES = {"torch", "fusewire", *sys.stdlib_module_names}
PUBLIC_MODULES = ("torch.nn.functional", "torch.functional", "torch._tensor", "torch._jit_internal")


def package_of(function: types.FunctionType) -> str:
    """functools.wraps changes __module__, but not the globals that the code runs in."""
    return str(function.__globals__.get("__name__")).partition(".")[0]


def named_by(function: types.FunctionType) -> Iterator[Any]:
    """What it may call. Users replace functions in these places."""
    for name in function.__code__.co_names:
        for scope in (function.__globals__, vars(torch), vars(torch.Tensor)):
            yield scope.get(name)
    for cell in function.__closure__ or ():
        yield cell.cell_contents


def is_foreign(target: Any, seen: set[int]) -> bool:
    if id(target) in seen or not callable(target):
        return False
    seen.add(id(target))
    if isinstance(target, functools.partial):
        return is_foreign(target.func, seen)
    if not isinstance(target, types.FunctionType):
        kind = target if isinstance(target, type) else type(target)
        return kind.__module__.partition(".")[0] not in FIXED_PACKAGES
    if package_of(target) != "torch":
        return package_of(target) not in FIXED_PACKAGES
    # Users replace public functions, which are called from the modules that hold the others.
    is_public = target.__globals__["__name__"] in PUBLIC_MODULES
    return is_public and any(is_foreign(callee, seen) for callee in named_by(target))


def has_unseen_code(graph: fx.Graph) -> bool:
    """True if tracing it runs code or reads data that the key does not cover."""
    seen: set[int] = set()

    def is_unseen(node: fx.Node) -> bool:
        if node.op == "get_attr":
            return isinstance(node.meta.get("example_value"), torch.Tensor)
        if node.op == "call_method":
            return is_foreign(getattr(torch.Tensor, str(node.target), None), seen)
        namespace = _torch.namespace_of(node.target)
        if namespace == "higher_order":
            return "triton" in str(node.target)
        is_custom = namespace not in (None, *OWN_NAMESPACES)
        return node.op == "call_module" or is_custom or is_foreign(node.target, seen)

    return any(map(is_unseen, graph.nodes))
