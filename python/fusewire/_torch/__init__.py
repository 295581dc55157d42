"""Every private PyTorch name that Fusewire uses is in this package.

Those that are imported are what any backend needs. Each of the others has a public stand-in, or
belongs to a Feature that is off without it.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._dynamo.backends.common import aot_autograd as aot_autograd
from torch._functorch import config as functorch_config
from torch._ops import HigherOrderOperator as HigherOrderOperator
from torch._ops import OpOverload as OpOverload
from torch._ops import OpOverloadPacket
from torch.fx import Node, Proxy
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.proxy_tensor import is_sym_node as is_sym_node
from torch.fx.experimental.symbolic_shapes import guard_or_false as guard_or_false
from torch.fx.experimental.symbolic_shapes import statically_known_true as statically_known_true
from torch.utils._python_dispatch import _disable_current_modes, is_traceable_wrapper_subclass
from torch.utils._sympy import functions as size_functions

from fusewire._torch.names import Feature, find

LAYOUTS = Feature(
    "the correction of traced strides",
    with_eagers_own_kernels="torch._dispatch.python:no_python_dispatcher",
    memory_format_of="torch._prims_common:suggest_memory_format",
    elementwise_order="torch._prims_common:compute_elementwise_output_logical_to_physical_perm",
)
WRAPPED_OPERATORS = Feature(
    "the compiling of mutating custom operators and of checkpointed random ones",
    python_dispatcher="torch._dispatch.python:enable_python_dispatcher",
    fake_mode_of="torch._guards:detect_fake_mode",
    mutable_arguments="torch._higher_order_ops.auto_functionalize:get_mutable_args_from_schema",
    views_of="torch._higher_order_ops.auto_functionalize:read_view_information_from_args",
    unflatten="torch.utils._pytree:tree_unflatten",
)
TRITON = Feature(
    "the launching of Triton kernels",
    table="torch._higher_order_ops.triton_kernel_wrap:kernel_side_table",
)
STREAMS = Feature(
    "the compiling of graphs that switch streams",
    by_index="torch._dynamo.graph_bytecode_inputs:get_external_object_by_index",
)
REUSE = Feature(
    "the reuse of saved tensors",
    storage_users="torch._C:_storage_Use_Count",
    tensor_users="torch:Tensor._use_count",
)
LAZY_CLONES = Feature(
    "the reading of lazy clones in place",
    is_one="torch._C:_is_cow_tensor",
    address_of_storage="torch._C:_data_address",
)
SYMBOLIC_BITS = Feature(
    "the packing of masks with symbolic sizes",
    interpret="torch.utils._sympy.interp:sympy_interp",
    as_python="torch.utils._sympy.reference:PythonReferenceAnalysis",
)


def _empty_on(device: str) -> Callable[..., torch.Tensor]:
    return lambda sizes, strides, dtype: torch.empty_strided(
        sizes, strides, dtype=dtype, device=device
    )


def _view(base: torch.Tensor, sizes: Any, strides: Any, offset: int) -> torch.Tensor:
    return base.detach().as_strided(sizes, strides, base.storage_offset() + offset).detach()


def _exchange_device(device: int) -> int:
    previous = torch.cuda.current_device()
    torch.cuda.set_device(device)
    return previous


empty_strided_cpu = find("torch:_C._dynamo.guards._empty_strided_cpu", _empty_on("cpu"))
empty_strided_cuda = find("torch:_C._dynamo.guards._empty_strided_cuda", _empty_on("cuda"))
reinterpret_tensor = find("torch:_C._dynamo.guards._reinterpret_tensor", _view)
exchange_device = find("torch.cuda:_exchange_device", _exchange_device)
restore_device = find("torch.cuda:_maybe_exchange_device", exchange_device)
is_lazy_clone = LAZY_CLONES.is_one if LAZY_CLONES else lambda _tensor: False
profiled_range = find("torch:_C._profiler._RecordFunctionFast", torch.profiler.record_function)
spin_on_gpu = find("torch.cuda:_sleep", lambda _cycles: None)
dlpack_exchange = torch.Tensor.__dlpack_c_exchange_api__
without_autocast = torch._C._DisableAutocast
without_subclass_overrides = torch._C.DisableTorchFunctionSubclass
outside_tracing = _disable_current_modes
without_recording = disable_proxy_modes_tracing
is_transforming = find("torch._C:_are_functorch_transforms_active", lambda: True)
with_eagers_own_kernels = LAYOUTS.with_eagers_own_kernels
memory_format_of = LAYOUTS.memory_format_of
cond = torch.ops.higher_order.cond
collectives = torch.ops._c10d_functional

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


def address_of(tensor: torch.Tensor) -> int:
    """The address of a tensor's first element. A lazy clone goes on sharing its memory."""
    if not is_lazy_clone(tensor):
        return tensor.data_ptr()
    return LAZY_CLONES.address_of_storage(tensor) + tensor.storage_offset() * tensor.itemsize


def base_of(view: torch.Tensor) -> torch.Tensor | None:
    return view._base


def version_of(tensor: torch.Tensor) -> int:
    """How often it has been changed in place."""
    return tensor._version


def _holders(tensor: Any) -> tuple[int, ...]:
    storage = tensor.untyped_storage()
    users = REUSE.storage_users(storage._cdata)
    return REUSE.tensor_users(tensor), users, sys.getrefcount(storage), storage.resizable()


@functools.cache
def _holders_of_a_new_tensor() -> tuple[int, ...]:
    return _holders(empty_strided_cpu((1,), (1,), torch.uint8))


def is_unshared(tensor: torch.Tensor) -> bool:
    """True if no other tensor, storage or process has its memory. Python names are not counted."""
    if not REUSE or is_lazy_clone(tensor) or (tensor.is_cpu and tensor.is_shared()):
        return False
    return _holders(tensor) == _holders_of_a_new_tensor()


def is_size(value: Any) -> bool:
    """False for a jagged tensor's ragged size, a SymInt that names its offsets and is no number."""
    return isinstance(value, torch.SymInt) and not value.node.is_nested_int()


def expression_of(size: torch.SymInt) -> sympy.Expr:
    return size.node.expr


def bounds_of(size: torch.SymInt, part: sympy.Expr) -> tuple[int | None, int | None]:
    """The range that guards and run-time asserts give `part`, a part of `size`."""
    bounds = size.node.shape_env.bound_sympy(part)  # type: ignore[union-attr]
    low, high = (
        int(end) if isinstance(end, sympy.Integer) and abs(end) < 2**62 else None
        for end in (bounds.lower, bounds.upper)
    )
    return low, high


def hint_of(size: torch.SymInt, part: sympy.Expr) -> int | None:
    """The value that `part` had in tracing, unless it depends on data."""
    value = part.xreplace(size.node.shape_env.backed_var_to_val)  # type: ignore[union-attr]
    if not value.is_number:
        return None
    # PyTorch takes a power beyond 64 bits for infinite, but knows the value of the whole.
    whole = size.node.hint if part == size.node.expr else None
    return int(value if value.is_Rational else 2**64 if whole is None else whole)


def guard_range(size: torch.SymInt, part: sympy.Expr, low: int, high: int) -> bool:
    """Whether `part` lies between the two. Dynamo compiles anew for sizes at which that changes."""
    shapes: Any = size.node.shape_env
    return all(shapes.evaluate_expr(test) for test in (sympy.Ge(part, low), sympy.Le(part, high)))


def is_plain_in_tracing(x: torch.Tensor) -> bool:
    """False for what needs rules of its own for each operator, as a DTensor or vmap does."""
    return not (is_traceable_wrapper_subclass(x) or x.is_nested or is_transforming())


def at_traced_sizes(tensor: torch.Tensor) -> torch.Tensor | None:
    """A meta tensor with the layout that this one had in tracing, unless that depends on data."""
    given: list[int | torch.SymInt] = [*tensor.shape, *tensor.stride()]
    hints = [hint_of(n, n.node.expr) if isinstance(n, torch.SymInt) else n for n in given]
    known = [hint for hint in hints if hint is not None]
    if len(known) < len(hints):
        return None
    return torch.empty_strided(known[: tensor.dim()], known[tensor.dim() :], device="meta")


@functools.cache
def rebuilds_views_at_absolute_offsets() -> bool:
    """Later releases count a returned view's offset from the input that it is a view of."""
    rebuild = find("torch._functorch._aot_autograd.functional_utils:gen_alias_from_base")
    if rebuild is None:
        return False
    with outside_tracing():
        base, output = torch.empty(3, device="cpu")[1:], torch.empty(1, device="cpu")
        return rebuild(base, output, False, replay_views=False).storage_offset() == 0


def elementwise_order(*operands: torch.Tensor) -> list[int]:
    """The dimensions of an elementwise result, outermost first."""
    return LAYOUTS.elementwise_order(*operands)[0]


def run_on_fakes(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    mode = WRAPPED_OPERATORS.fake_mode_of(args)
    with mode, WRAPPED_OPERATORS.python_dispatcher():
        return target(*args, **kwargs)


def restore_mutable_arguments(
    target: Any,
    kwargs: Mapping[str, Any],
    traced_kwargs: Mapping[str, Any],
    bases: Sequence[torch.Tensor],
    describe: Callable[[torch.Tensor], Any],
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """Undoes auto_functionalized_v2. Each mutated argument is describe(its view of `bases`)."""
    is_plain, unflatten = isinstance(target, OpOverload), WRAPPED_OPERATORS.unflatten
    schema = target._schema if is_plain else unflatten([], kwargs["_op_schema"]).schema
    names, types = WRAPPED_OPERATORS.mutable_arguments(schema)
    views = WRAPPED_OPERATORS.views_of(names, types, dict(traced_kwargs), list(bases))

    def restored(view: Any) -> Any:
        if isinstance(view, list):
            return [restored(item) for item in view]
        return view and describe(run_on_fakes(view.regenerate_view, (bases,), {}))

    named = {**kwargs, **{name: restored(views[name]) for name in names}}
    if is_plain:
        return (), named
    flat = [named[parameter.name] for parameter in schema.arguments]
    return (flat, {}) if schema.tree_spec is None else unflatten(flat, schema.tree_spec)


def triton_kernel_of(call: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
    """The kernel, and those of its arguments that a graph cannot hold."""
    table = TRITON.table
    return table.get_kernel(call["kernel_idx"]), table.get_constant_args(call["constant_args_idx"])


def without_guards(fake: Any) -> contextlib.AbstractContextManager[None]:
    """A context for making a tensor like `fake` whose layout is ours to choose."""
    shapes = fake.fake_mode.shape_env
    return shapes.suppress_guards() if shapes else contextlib.nullcontext()


def nodes_for_sizes(sizes: Iterable[Any], numbers: Iterable[Node]) -> list[Any] | None:
    """Adds nodes that compute the sizes from `numbers`, if those hold all their symbols."""
    known = {node.meta["val"].node.expr: Proxy(node) for node in numbers}
    wanted = [
        size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size) for size in sizes
    ]
    symbols = {symbol for size in wanted for symbol in size.free_symbols}
    if symbols and not (SYMBOLIC_BITS and symbols <= known.keys()):
        return None
    return [
        int(size)
        if size.is_number
        else SYMBOLIC_BITS.interpret(SYMBOLIC_BITS.as_python, known, size).node
        for size in wanted
    ]


def namespace_of(target: Any) -> str | None:
    """An operator's namespace, or None for any other target."""
    if isinstance(target, OpOverloadPacket):
        return str(target).partition(".")[0]
    return target.namespace if isinstance(target, OpOverload | HigherOrderOperator) else None


def is_profiling() -> bool:
    return getattr(torch.autograd.profiler, "_is_profiler_enabled", False)


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def process_group(given: Any) -> Any:
    """A graph holds its name, the group itself, or what stands for that in tracing."""
    if isinstance(given, str):
        groups: Any = torch.distributed.distributed_c10d
        return groups._resolve_process_group(given)
    return getattr(given, "real_obj", given)


def backend_of(group: Any, device: torch.device) -> str:
    """The group's backend for that device, or an empty string if it has none."""
    names = torch.distributed.get_backend_config(group).split(",")
    return dict(name.partition(":")[::2] for name in names).get(device.type, "")


def allows_tf32() -> bool:
    """Whether matmuls may use TF32. Dynamo guards on this, and cuBLAS obeys the variable."""
    is_forbidden = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"
    return torch.backends.cuda.matmul.fp32_precision == "tf32" and not is_forbidden


def memory_budget() -> float:
    return float(functorch_config.activation_memory_budget)
