"""Every private PyTorch name that Fusewire uses."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any
from unittest import mock

import sympy
import torch
from torch._dynamo.backends.common import aot_autograd as aot_autograd
from torch._functorch import partitioners
from torch._ops import HigherOrderOperator as HigherOrderOperator
from torch._ops import OpOverload as OpOverload
from torch.fx import GraphModule
from torch.utils._ordered_set import OrderedSet
from torch.utils._sympy import functions as size_functions

_guards: Any = torch._C._dynamo.guards
empty_strided_cpu = _guards._empty_strided_cpu
empty_strided_cuda = _guards._empty_strided_cuda
reinterpret_tensor = _guards._reinterpret_tensor
exchange_device = torch.cuda._exchange_device
dlpack_exchange = torch.Tensor.__dlpack_c_exchange_api__

SIZE_OPERATIONS: dict[type, str] = {
    sympy.Add: "+",
    sympy.Mul: "*",
    sympy.Mod: "%",
    sympy.Min: "min",
    sympy.Max: "max",
    size_functions.FloorDiv: "//",
    size_functions.CleanDiv: "//",
    size_functions.Mod: "%",
    size_functions.PythonMod: "%",
    size_functions.Min: "min",
    size_functions.Max: "max",
}
SIZE_POWERS = (sympy.Pow, size_functions.PowByNatural)


def schema_of(operator: OpOverload) -> torch.FunctionSchema:
    return operator._schema


def fastest_callable(operator: Any) -> Any:
    """Skips a layer of Python. PyTorch's own operators need none of its checks."""
    is_builtin = type(operator) is OpOverload and operator.namespace == "aten"
    return operator._op if is_builtin else operator


def storage_identity(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def expression_of(size: torch.SymInt) -> sympy.Expr:
    return size.node.expr


def bounds_of(size: torch.SymInt, part: sympy.Expr) -> tuple[int | None, int | None]:
    """The range that guards and run-time asserts give `part`, a part of `size`."""
    bounds = size.node.shape_env.bound_sympy(part)
    low, high = (
        int(end) if isinstance(end, sympy.Integer) and abs(end) < 2**62 else None
        for end in (bounds.lower, bounds.upper)
    )
    return low, high


def hint_of(size: torch.SymInt, part: sympy.Expr) -> int | None:
    """The value that `part` had in tracing, unless it depends on data."""
    value = part.xreplace(size.node.shape_env.backed_var_to_val)
    return int(value) if value.is_number else None


def min_cut_partition(
    joint: GraphModule,
    inputs: Any,
    *,
    fusible: Iterable[Callable[..., Any]],
    recomputable: Iterable[Callable[..., Any]],
    **options: Any,
) -> tuple[GraphModule, GraphModule]:
    """PyTorch's partitioner, told of operators that it knows only in decomposed form."""
    stock = partitioners.get_default_op_list()
    cheap = stock.recomputable_ops | OrderedSet(recomputable)
    known = dataclasses.replace(
        stock, recomputable_ops=cheap, fusible_ops=stock.fusible_ops | cheap | OrderedSet(fusible)
    )
    with mock.patch.object(partitioners, "get_default_op_list", lambda: known):
        return partitioners.min_cut_rematerialization_partition(joint, inputs, **options)
