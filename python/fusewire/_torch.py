"""Every private PyTorch name that Fusewire uses."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd as aot_autograd
from torch._dynamo.graph_bytecode_inputs import get_external_object_by_index
from torch._functorch import config as aot_config
from torch._functorch import partitioners
from torch._functorch._aot_autograd.functional_utils import gen_alias_from_base
from torch._guards import detect_fake_mode
from torch._higher_order_ops import auto_functionalize
from torch._ops import HigherOrderOperator as HigherOrderOperator
from torch._ops import OpOverload as OpOverload
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true as statically_known_true
from torch.utils import _pytree
from torch.utils._ordered_set import OrderedSet
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._sympy import functions as size_functions

_guards: Any = torch._C._dynamo.guards
empty_strided_cpu = _guards._empty_strided_cpu
empty_strided_cuda = _guards._empty_strided_cuda
reinterpret_tensor = _guards._reinterpret_tensor
exchange_device = torch.cuda._exchange_device
dlpack_exchange = torch.Tensor.__dlpack_c_exchange_api__
without_autocast = torch._C._DisableAutocast
without_subclass_overrides = torch._C.DisableTorchFunctionSubclass
outside_tracing = _disable_current_modes
stream_by_index = get_external_object_by_index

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


@functools.cache
def rebuilds_views_at_absolute_offsets() -> bool:
    """Later releases count a returned view's offset from the input that it is a view of."""
    with outside_tracing():
        base, output = torch.empty(3, device="cpu")[1:], torch.empty(1, device="cpu")
        return gen_alias_from_base(base, output, False, replay_views=False).storage_offset() == 0


def run_on_fakes(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    mode: Any = detect_fake_mode(args)
    with mode, enable_python_dispatcher():
        return target(*args, **kwargs)


def restore_mutable_arguments(
    target: Any,
    kwargs: Mapping[str, Any],
    traced_kwargs: Mapping[str, Any],
    bases: Sequence[torch.Tensor],
    describe: Callable[[torch.Tensor], Any],
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """Undoes auto_functionalized_v2. Each mutated argument is describe(its view of `bases`)."""
    is_plain = isinstance(target, OpOverload)
    schema = target._schema if is_plain else _pytree.tree_unflatten([], kwargs["_op_schema"]).schema
    names, types = auto_functionalize.get_mutable_args_from_schema(schema)
    views = auto_functionalize.read_view_information_from_args(
        names, types, dict(traced_kwargs), list(bases)
    )

    def restored(view: Any) -> Any:
        if isinstance(view, list):
            return [restored(item) for item in view]
        return view and describe(run_on_fakes(view.regenerate_view, (bases,), {}))

    named = {**kwargs, **{name: restored(views[name]) for name in names}}
    if is_plain:
        return (), named
    flat = [named[parameter.name] for parameter in schema.arguments]
    return (
        (flat, {}) if schema.tree_spec is None else _pytree.tree_unflatten(flat, schema.tree_spec)
    )


@contextlib.contextmanager
def backward_outside_autocast() -> Iterator[None]:
    """By default a backward is traced under the forward's autocast, where eager's does not run."""
    setting = aot_config.backward_pass_autocast
    with aot_config.patch(
        backward_pass_autocast="off" if setting == "same_as_forward" else setting
    ):
        yield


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
