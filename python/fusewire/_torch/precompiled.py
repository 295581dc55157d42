"""What PyTorch's two routes for saving a compiled function need of a backend."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._functorch import config as aot_config
from torch.fx import GraphModule

from fusewire._torch.names import Feature, find

AOT = "torch._functorch._aot_autograd"
SAVING = Feature(
    "the saving of compiled functions",
    Serializable="torch._dynamo.aot_compile_types:SerializableCallable",
    Eager="torch._dynamo.aot_compile_types:GraphModuleSerializableCallable",
    Artifact="torch._dynamo.precompile_context:BackendCacheArtifact",
    record="torch._dynamo.precompile_context:PrecompileContext.record_artifact",
    Context="torch._dynamo.eval_frame:_TorchDynamoContext",
    drop_entries="torch._C._dynamo.eval_frame:_reset_precompile_entries",
    code_of="torch._dynamo.package:_lookup_code",
    caller="torch._functorch:aot_autograd",
    module=f"{AOT}:autograd_cache",
    revive=f"{AOT}.aot_autograd_result:deserialize_bundled_cache_entry",
    TokensWrapper=f"{AOT}.runtime_wrappers:EffectTokensWrapper",
)
Serializable: Any = SAVING.Serializable or object
Artifact: Any = SAVING.Artifact or object
innermost_backend = find(
    "torch._dynamo.eval_frame:innermost_backend", find("torch._dynamo.eval_frame:innermost_fn")
)


def is_aot_compile() -> bool:
    return bool(SAVING) and aot_config.force_autograd_cache


def is_packaged() -> bool:
    """True if the caller will ask for each graph by its key, and cannot do without one."""
    return bool(SAVING) and aot_config.bundled_autograd_cache


def is_caching_precompile() -> bool:
    config = torch._dynamo.config
    return bool(SAVING) and config.caching_precompile and not config.compiled_autograd


def key_of(module: GraphModule) -> str | None:
    return getattr(module, "_backend_id", None)


@contextlib.contextmanager
def capturing_entry(keep: Callable[[Any], None]) -> Iterator[None]:
    """AOTAutograd then traces, and describes its wrappers as it would for its cache."""

    def save(_key: str, entry: Any, *_given: Any, **_named: Any) -> None:
        for name in ("joint", "forward", "backward"):
            setattr(entry, f"aot_{name}_graph_str", None)
        entry.serialized_bw_module = None  # It names functions that a later release may lack.
        facts = entry.runtime_metadata
        facts.tokens = dict.fromkeys(facts.tokens)  # Only their number counts from here on.
        keep(entry)

    cache = SAVING.module.AOTAutogradCache
    with (
        aot_config.patch(bundled_autograd_cache=True, force_non_lazy_backward_lowering=True),
        mock.patch.object(SAVING.caller, "should_use_local_autograd_cache", lambda: True),
        mock.patch.object(SAVING.module, "autograd_cache_key", lambda *_, **__: ("saved", [])),
        mock.patch.object(cache, "_lookup", lambda *_, **__: None),
        mock.patch.object(cache, "save", save),
    ):
        yield


def with_wrappers(entry: Any) -> Callable[..., Any]:
    """The graphs in `entry` must be built already."""
    if entry.runtime_metadata.tokens:  # PyTorch leaves this wrapper out of a revived entry.
        forward = entry.compiled_fw.result
        forward.run = SAVING.TokensWrapper().post_compile(
            forward.run, entry.sanitized_aot_config, runtime_metadata=entry.runtime_metadata
        )
    with aot_config.patch(bundled_autograd_cache=True):
        return torch.compiler.disable(SAVING.revive(entry))  # type: ignore[no-any-return]


class Application(NamedTuple):
    """One call of torch.compile."""

    backend: Any  # It has the backend's function and its arguments.
    package: Any

    def withdraw_entries(self) -> None:
        for code, entry in self.package._codes.items():
            SAVING.drop_entries(SAVING.code_of(entry) if entry.code_source else code)


def current_application() -> Application | None:
    """PyTorch loads an entry of its precompile cache with no word of the backend or its options."""
    frame = inspect.currentframe()
    while frame is not None:
        context = frame.f_locals.get("self") if frame.f_code.co_name == "__call__" else None
        if isinstance(context, SAVING.Context):
            return Application(innermost_backend(context.callback), context._package)
        frame = frame.f_back
    return None
