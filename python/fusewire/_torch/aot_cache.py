"""AOTAutograd's cache, made to read and write ours."""

import contextlib
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch._functorch import config as aot_config
from torch._guards import TracingContext
from torch.fx import GraphModule

from fusewire._torch import outside_tracing
from fusewire._torch.names import Feature, find

MODULE = "torch._functorch._aot_autograd.autograd_cache"
TRACES = Feature(
    "the cache of traces",
    cache=f"{MODULE}:AOTAutogradCache",
    read=f"{MODULE}:AOTAutogradCache.iterate_over_candidates",
    write=f"{MODULE}:AOTAutogradCache._write_to_local_cache",
    save=f"{MODULE}:AOTAutogradCache.save",
    Bypass=f"{MODULE}:BypassAOTAutogradCache",
    check=f"{MODULE}:check_cacheable",
    is_on=f"{MODULE}:should_use_local_autograd_cache",
    bundles="torch._functorch.config:bundled_autograd_cache",
    lowers_backward="torch._functorch.config:force_non_lazy_backward_lowering",
    caching="torch._functorch._aot_autograd.schemas:SerializableAOTDispatchCompiler",
    OutputCode="torch._inductor.output_code:OutputCode",
    order_of_attention_backends="torch._C:_get_sdp_priority_order",
    overrides="torch.library:_impls",
)
ARTIFACTS = Feature(
    "the export of cache artifacts",
    record="torch.compiler._cache:CacheArtifactManager.record_artifact",
    folder=f"{MODULE}:AOTAutogradCache._get_tmp_dir",
)
OutputCode: Any = TRACES.OutputCode or object
# Kernels for these run in tracing, where a device's kernels do not.
TRACED_DISPATCH_KEYS = ("CompositeImplicit", "Autograd", "Autocast", "Functionalize")


def is_cacheable(module: GraphModule) -> bool:
    if not TRACES:
        return False
    try:
        TRACES.check(module)
    except Exception:  # As in PyTorch, whatever goes wrong means no.
        return False
    return TRACES.is_on()


def overrides_aten() -> bool:
    """True if torch.library has replaced how one of PyTorch's own operators is traced."""
    names = (name.split("/") for name in TRACES.overrides)
    return any(name[0] == "aten" and name[-1].startswith(TRACED_DISPATCH_KEYS) for name in names)


def shape_environment() -> Any:
    return getattr(getattr(TracingContext.try_get(), "fake_mode", None), "shape_env", None)


def facts_about_symbols() -> list[Any]:
    """What a compiled graph may rely on, and the magnitudes that steer its costs."""
    shapes = shape_environment()
    if shapes is None:
        return []
    magnitudes = {
        s: int(abs(n)).bit_length() for s, n in shapes.backed_var_to_val.items() if n.is_Integer
    }
    tables = shapes.var_to_range, shapes.replacements, magnitudes
    return [[guard.expr for guard in shapes.guards], *(sorted(map(str, t.items())) for t in tables)]


def lost_guards(inputs: Sequence[Any]) -> int:
    """Counts the guards that an entry would not restore: all but those on its integer inputs."""
    shapes, context = shape_environment(), TracingContext.try_get()
    if shapes is None or context is None:
        return 0
    kept = {number.node.expr for number in inputs if isinstance(number, torch.SymInt)}
    on_others = sum(not guard.expr.free_symbols <= kept for guard in shapes.guards)
    return on_others + len(context.guards_context.aotautograd_guards)


@contextlib.contextmanager
def key_without_inductors_parts() -> Iterator[None]:
    """Inductor's parts of the key take a second, to hash packages and import code generators."""
    parts: list[tuple[str, str, Any]] = [
        ("", "init_backend_registration", None),
        ("CacheBase", "get_system", {}),
        ("FxGraphCachePickler", "debug_lines", []),
    ]
    # A build from source may be edited in place.
    if "git" not in torch.__version__:
        parts.append(("", "torch_key", f"{torch.__version__} {torch.version.git_version}".encode()))
    with contextlib.ExitStack() as undo:
        for path, name, result in parts:
            if hasattr(owner := find(f"torch._inductor.codecache:{path}"), name):
                undo.enter_context(mock.patch.object(owner, name, lambda *_, result=result: result))
        # To describe Inductor's heuristics, this would import all its lowerings.
        without_choices = {"_cache_config_serializer": lambda c: c.pop("inductor_choices_class", 0)}
        undo.enter_context(mock.patch.dict(vars(find("torch._inductor.config")), without_choices))
        yield


@contextlib.contextmanager
def redirected(
    read: Callable[[str], list[bytes]],
    write: Callable[[str, bytes], None],
    tag: str,
    inputs: Sequence[Any],
) -> Iterator[None]:
    """AOTAutograd's own folder is neither private, checked nor capped."""
    cache, lost_before = TRACES.cache, lost_guards(inputs)

    # Pickling copies a constant off its GPU and back, which tracing must not see.
    def candidates(_local: bool, _remote: Any, key: str) -> Iterator[tuple[Any, bytes, bool]]:
        for pickled in read(key):
            with outside_tracing():
                entry = pickle.loads(pickled)
            yield entry, pickled, True

    def save(key: str, entry: Any, *given: Any, **named: Any) -> None:
        # An entry that is loaded lacks the wrapper that passes the tokens of effects.
        if lost_guards(inputs) == lost_before and not entry.runtime_metadata.tokens:
            with outside_tracing():
                TRACES.save(key, entry, *given, **named)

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
    """Records a cache entry as AOTAutograd's, which PyTorch can load without Fusewire."""
    if ARTIFACTS:
        ARTIFACTS.record("aot_autograd", name, contents)


def folder_of_loaded_artifacts() -> bytes:
    try:
        return os.fsencode(ARTIFACTS.folder()) if ARTIFACTS else b""
    except OSError:
        return b""
