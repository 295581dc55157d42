"""Every private PyTorch name that Fusewire uses."""

import contextlib
import functools
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._dynamo.backends.common import aot_autograd as aot_autograd
from torch._dynamo.graph_bytecode_inputs import get_external_object_by_index
from torch._functorch import config as aot_config
from torch._functorch import partitioners
from torch._functorch._aot_autograd import autograd_cache
from torch._functorch._aot_autograd.descriptors import SavedForBackwardsAOTOutput
from torch._functorch._aot_autograd.functional_utils import gen_alias_from_base
from torch._functorch._aot_autograd.schemas import SerializableAOTDispatchCompiler
from torch._guards import TracingContext, detect_fake_mode
from torch._higher_order_ops import auto_functionalize, triton_kernel_wrap
from torch._inductor import codecache
from torch._inductor.output_code import OutputCode as OutputCode
from torch._ops import HigherOrderOperator as HigherOrderOperator
from torch._ops import OpOverload as OpOverload
from torch._ops import OpOverloadPacket
from torch._prims_common import (
    compute_elementwise_output_logical_to_physical_perm,
    suggest_memory_format,
)
from torch.compiler._cache import CacheArtifactManager
from torch.fx import GraphModule, Node, Proxy
from torch.fx.experimental.proxy_tensor import is_sym_node as is_sym_node
from torch.fx.experimental.symbolic_shapes import guard_or_false as guard_or_false
from torch.fx.experimental.symbolic_shapes import statically_known_true as statically_known_true
from torch.utils import _pytree
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._sympy import functions as size_functions
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

_guards: Any = torch._C._dynamo.guards
empty_strided_cpu = _guards._empty_strided_cpu
empty_strided_cuda = _guards._empty_strided_cuda
reinterpret_tensor = _guards._reinterpret_tensor
exchange_device = torch.cuda._exchange_device
dlpack_exchange = torch.Tensor.__dlpack_c_exchange_api__
without_autocast = torch._C._DisableAutocast
without_subclass_overrides = torch._C.DisableTorchFunctionSubclass
outside_tracing = _disable_current_modes
with_eagers_own_kernels = no_python_dispatcher
memory_format_of = suggest_memory_format
must_recompute = partitioners.must_recompute
stream_by_index = get_external_object_by_index
caching = SerializableAOTDispatchCompiler
BypassCache = autograd_cache.BypassAOTAutogradCache
order_of_attention_backends = torch._C._get_sdp_priority_order
profiled_range = torch._C._profiler._RecordFunctionFast
spin_on_gpu = torch.cuda._sleep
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


def _holders(tensor: Any) -> tuple[int, ...]:
    storage = tensor.untyped_storage()
    users = torch._C._storage_Use_Count(storage._cdata)
    return tensor._use_count(), users, sys.getrefcount(storage), storage.resizable()


@functools.cache
def _holders_of_a_new_tensor() -> tuple[int, ...]:
    return _holders(empty_strided_cpu((1,), (1,), torch.uint8))


def is_unshared(tensor: torch.Tensor) -> bool:
    """True if no other tensor, storage or process has its memory. Python names are not counted."""
    is_mapped = tensor.is_cpu and tensor.is_shared()
    return _holders(tensor) == _holders_of_a_new_tensor() and not is_mapped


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
    return int(value) if value.is_number else None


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
    with outside_tracing():
        base, output = torch.empty(3, device="cpu")[1:], torch.empty(1, device="cpu")
        return gen_alias_from_base(base, output, False, replay_views=False).storage_offset() == 0  # type: ignore[return-value]


def elementwise_order(*operands: torch.Tensor) -> list[int]:
    """The dimensions of an elementwise result, outermost first."""
    return compute_elementwise_output_logical_to_physical_perm(*operands)[0]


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


def triton_kernel_of(call: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
    """The kernel, and those of its arguments that a graph cannot hold."""
    table = triton_kernel_wrap.kernel_side_table
    return table.get_kernel(call["kernel_idx"]), table.get_constant_args(call["constant_args_idx"])


@contextlib.contextmanager
def backward_outside_autocast() -> Iterator[None]:
    """By default a backward is traced under the forward's autocast, where eager's does not run."""
    setting = aot_config.backward_pass_autocast
    with aot_config.patch(
        backward_pass_autocast="off" if setting == "same_as_forward" else setting
    ):
        yield


def split_joint_graph(
    joint: GraphModule, inputs: Any, choose: Callable[..., list[Node]], given: Mapping[str, Any]
) -> tuple[GraphModule, GraphModule]:
    """PyTorch's own splitting, which knows each release's conventions, at the cut of `choose`."""

    def choose_saved(_graph: Any, nodes: Any, memory_budget: float) -> list[Node]:
        forward = dict.fromkeys(nodes.required_fw_nodes)  # In order, and quick to search.
        return choose(joint, forward, nodes.tangents_closure, memory_budget)

    with mock.patch.object(partitioners, "choose_saved_values_set", choose_saved):
        return partitioners.min_cut_rematerialization_partition(joint, inputs, **given)


def without_guards(fake: Any) -> contextlib.AbstractContextManager[None]:
    """For making a tensor like `fake` whose layout is ours to choose."""
    shapes = fake.fake_mode.shape_env
    return shapes.suppress_guards() if shapes else contextlib.nullcontext()


def nodes_for_sizes(sizes: Iterable[Any], numbers: Iterable[Node]) -> list[Any] | None:
    """Adds nodes that compute the sizes from `numbers`, if those hold all their symbols."""
    known = {node.meta["val"].node.expr: Proxy(node) for node in numbers}
    wanted = [
        size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size) for size in sizes
    ]
    if not all(symbol in known for size in wanted for symbol in size.free_symbols):
        return None
    return [
        int(size) if size.is_number else sympy_interp(PythonReferenceAnalysis, known, size).node
        for size in wanted
    ]


def describe_more_saved_tensors(output: Node, place: int, count: int) -> None:
    if descriptions := output.meta.get("desc"):
        first = len(descriptions)
        more = [SavedForBackwardsAOTOutput(first + i) for i in range(count)]
        output.meta["desc"] = [*descriptions[:place], *more, *descriptions[place:]]


def facts_of_forward() -> Any:
    """What AOTAutograd knows of the forward that is being compiled, or None."""
    return getattr(TracingContext.try_get(), "fw_metadata", None)


def places_of_parameters(inputs: Sequence[Any]) -> list[int]:
    """Among the inputs of the forward that is being compiled. Buffers count too."""
    facts = facts_of_forward()
    return [place for place in getattr(facts, "static_input_indices", ()) if place < len(inputs)]


def is_plain_call(inputs: Sequence[Any]) -> bool:
    """True if AOTAutograd would have neither a mode to turn off nor an input to unpack."""
    records = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)
    is_flat = all(isinstance(x, torch.Tensor | torch.SymInt | int) for x in inputs)
    return is_flat and not records and not torch._C._is_any_autocast_enabled()


def wrappers_have_no_work(inputs: int | None) -> bool:
    """For the inference graph that is being compiled, in a plain call with so many inputs."""
    facts = facts_of_forward()
    return (
        facts is not None
        and len(facts.input_info) == inputs
        and not any(x.mutates_data or x.mutates_metadata for x in facts.input_info)
        and all(out.output_type.name == "non_alias" for out in facts.output_info)
        and not (facts.dynamic_outputs or facts.tokens or facts.is_rng_op_functionalized)
        and facts.grad_enabled_mutation is None
    )


def forget_donated_buffers() -> None:
    """We check each as we take it. Unless told so, AOTAutograd refuses retain_graph=True."""
    facts = facts_of_forward()
    if donated := getattr(facts, "bw_donated_idxs", None):
        donated.clear()


def namespace_of(target: Any) -> str | None:
    """None unless it is an operator."""
    if isinstance(target, OpOverloadPacket):
        return str(target).partition(".")[0]
    return target.namespace if isinstance(target, OpOverload | HigherOrderOperator) else None


def is_profiling() -> bool:
    return torch.autograd.profiler._is_profiler_enabled


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def process_group(given: Any) -> Any:
    """A graph holds its name, the group itself, or what stands for that in tracing."""
    if isinstance(given, str):
        groups: Any = torch.distributed.distributed_c10d
        return groups._resolve_process_group(given)
    return getattr(given, "real_obj", given)


def backend_of(group: Any, device: torch.device) -> str:
    """Empty if the group has none for that device."""
    names = torch.distributed.get_backend_config(group).split(",")
    return dict(name.partition(":")[::2] for name in names).get(device.type, "")


def is_cacheable(module: GraphModule) -> bool:
    try:
        autograd_cache.check_cacheable(module)
    except Exception:  # As in PyTorch, whatever goes wrong means no.
        return False
    return autograd_cache.should_use_local_autograd_cache()


def facts_about_symbols() -> list[Any]:
    """What a compiled graph may rely on, and the magnitudes that steer its costs."""
    shapes = getattr(getattr(TracingContext.try_get(), "fake_mode", None), "shape_env", None)
    if shapes is None:
        return []
    magnitudes = {
        s: int(abs(n)).bit_length() for s, n in shapes.backed_var_to_val.items() if n.is_Integer
    }
    tables = shapes.var_to_range, shapes.replacements, magnitudes
    return [[guard.expr for guard in shapes.guards], *(sorted(map(str, t.items())) for t in tables)]


@contextlib.contextmanager
def key_without_inductors_parts() -> Iterator[None]:
    """They take about a second: hashing Triton and PyTorch, and importing code generators."""
    parts: list[tuple[Any, str, Any]] = [
        (codecache, "init_backend_registration", None),
        (codecache.CacheBase, "get_system", {}),
        (codecache.FxGraphCachePickler, "debug_lines", []),
    ]
    # A build from source may be edited in place.
    if "git" not in torch.__version__:
        parts.append(
            (codecache, "torch_key", f"{torch.__version__} {torch.version.git_version}".encode())
        )
    with contextlib.ExitStack() as undo:
        for owner, name, result in parts:
            if hasattr(owner, name):
                undo.enter_context(mock.patch.object(owner, name, lambda *_, result=result: result))
        yield


@contextlib.contextmanager
def autograd_cache_in(
    read: Callable[[str], list[bytes]], write: Callable[[str, bytes], None], tag: str
) -> Iterator[None]:
    """AOTAutograd's own folder is neither private, checked nor capped."""

    cache = autograd_cache.AOTAutogradCache
    save_entry = cache.save

    # Pickling copies a constant off its GPU and back, which tracing must not see.
    def candidates(_local: bool, _remote: Any, key: str) -> Iterator[tuple[Any, bytes, bool]]:
        for pickled in read(key):
            with outside_tracing():
                entry = pickle.loads(pickled)
            yield entry, pickled, True

    def save(*given: Any, **named: Any) -> None:
        with outside_tracing():
            save_entry(*given, **named)

    settings: Any = torch.compiler.config
    with (
        settings.patch(cache_key_tag=settings.cache_key_tag + tag),
        aot_config.patch(bundled_autograd_cache=True, force_non_lazy_backward_lowering=True),
        mock.patch.object(cache, "iterate_over_candidates", candidates),
        mock.patch.object(cache, "_write_to_local_cache", write),
        mock.patch.object(cache, "save", save),
        key_without_inductors_parts(),
    ):
        yield


def record_artifact(name: str, contents: bytes) -> None:
    """As one of AOTAutograd's, which PyTorch can load before Fusewire has been imported."""
    CacheArtifactManager.record_artifact("aot_autograd", name, contents)


def folder_of_loaded_artifacts() -> bytes:
    try:
        return os.fsencode(autograd_cache.AOTAutogradCache._get_tmp_dir())
    except OSError:
        return b""


def allocator_has_pools() -> bool:
    is_enabled = getattr(torch._C, "_cuda_cudaCachingAllocator_is_enabled", lambda: True)
    is_bypassed = os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0"
    return torch.cuda.get_allocator_backend() == "native" and is_enabled() and not is_bypassed


def new_pool(device: int) -> tuple[int, int]:
    """It lasts until release_pool."""
    pool = torch.cuda.graph_pool_handle()
    torch._C._cuda_beginAllocateCurrentThreadToPool(device, pool)
    torch._C._cuda_endAllocateToPool(device, pool)
    return pool


def release_pool(device: int, pool: tuple[int, int]) -> None:
    torch._C._cuda_releasePool(device, pool)


@contextlib.contextmanager
def allocating_in(device: int, pool: tuple[int, int]) -> Iterator[None]:
    torch._C._cuda_beginAllocateCurrentThreadToPool(device, pool)
    try:
        yield
    finally:
        torch._C._cuda_endAllocateToPool(device, pool)
        release_pool(device, pool)


_capturing = threading.Lock()


@contextlib.contextmanager
def device_synchronization_held_back() -> Iterator[bool]:
    """CUDA fails a thread that waits for the whole device while another captures, so such threads
    first wait for us. It gives False if that is too late, or if another capture is under way."""
    ours = threading.get_ident()

    def held_back(synchronize: Callable[..., None]) -> Callable[..., None]:
        def run(*given: Any) -> None:
            if threading.get_ident() != ours:
                _capturing.acquire()
                _capturing.release()
            synchronize(*given)

        return run

    if not _capturing.acquire(blocking=False):
        yield False
        return
    with contextlib.ExitStack() as undo:
        undo.callback(_capturing.release)
        for name in ("_cuda_synchronize", "_accelerator_synchronizeDevice"):
            undo.enter_context(
                mock.patch.object(torch._C, name, held_back(getattr(torch._C, name)))
            )
        tops = sys._current_frames().values()
        waiting = (torch.cuda.synchronize.__code__, torch.accelerator.synchronize.__code__)
        yield not any(f.f_code in waiting for top in tops for f, _ in traceback.walk_stack(top))


def allows_tf32() -> bool:
    """For matrix products. Dynamo compiles anew when it changes."""
    return bool(torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32")


def library_settings() -> int:
    """Negative under a dispatch mode, which wants to see each call."""
    if torch._C._len_torch_dispatch_stack():
        return -1
    settings = (
        torch._C._get_cudnn_enabled(),
        torch._C._get_cudnn_benchmark(),
        torch._C._get_cudnn_deterministic(),
        torch._C._get_deterministic_algorithms(),
        torch._C._get_fp32_precision_getter("cuda", "conv"),
        torch._C._get_fp32_precision_getter("cuda", "matmul"),
        torch._C._get_cublas_allow_bf16_reduced_precision_reduction(),
        torch._C._get_cublas_allow_fp16_reduced_precision_reduction(),
        torch._C._get_cublas_allow_fp16_accumulation(),
    )
    return hash(settings) & (2**62 - 1)
