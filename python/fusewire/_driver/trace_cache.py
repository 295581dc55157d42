"""Spares a later process AOTAutograd's tracing, by keeping what it made in our disk cache.

PyTorch makes the key, and checks an entry's guards. Its key omits the backend, and in some releases
other things that change a trace, so all of those go into its tag.
"""

import contextlib
import hashlib
import pickle
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx

from fusewire import _core
from fusewire._autograd.lending import Boxed
from fusewire._driver.building import Builder, is_subclass
from fusewire._driver.translated import TranslatedGraph
from fusewire._importer.table import is_portable
from fusewire._importer.values import leaves
from fusewire._support.source_lines import module_path, source_line
from fusewire._torch import aot_cache
from fusewire._tracing.aliasing import TracedAliasing
from fusewire._tracing.traced_code import has_unseen_code

MOST_ENTRIES_OF_A_KEY = 8


@dataclass
class Request:
    """The graph of Dynamo's that is being compiled."""

    builder: Builder
    sources: list[str]
    whole_call: Boxed | None = None  # Set once it is known that this is all that has to run.


_requests: list[Request] = []


class CompiledGraph(aot_cache.OutputCode):  # type: ignore[misc]
    """What AOTAutograd calls, and keeps in an entry."""

    def __init__(self, translated: TranslatedGraph, run: Boxed) -> None:
        super().__init__()
        self._boxed_call = True
        self.translated = translated
        self._sources = _requests[-1].sources if _requests else []
        self._bind(run)

    def _bind(self, run: Boxed) -> None:
        self._run = run
        if self.translated.is_whole_call and _requests:
            _requests[-1].whole_call = run

    def __call__(self, inputs: Any) -> list[Any]:
        return self._run(inputs)

    def prepare_for_serialization(self) -> None:
        if not all(map(is_portable, self.translated.table)):
            raise aot_cache.TRACES.Bypass("the graph holds an object that only this process has")
        del self._run

    def post_compile(self, *_given: Any) -> None:  # type: ignore[override]
        request = _requests[-1]
        moved = self.translated.moved(dict(zip(self._sources, request.sources, strict=True)))
        translated = replace(moved, seconds=dict.fromkeys(moved.seconds, 0.0))
        self._bind(request.builder.build_for_kept_trace(translated))


def modules_in(module: fx.GraphModule) -> list[fx.GraphModule]:
    return [inner for inner in module.modules() if isinstance(inner, fx.GraphModule)]


def can_cache(module: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    graphs = modules_in(module)
    return (
        not any(map(is_subclass, leaves(inputs)))
        and all(aot_cache.is_cacheable(each) and not has_unseen_code(each.graph) for each in graphs)
        and not aot_cache.overrides_aten()
    )


def settings_of_tracing() -> list[Any]:
    cuda = torch.backends.cuda
    return [
        [(torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in ("cpu", "cuda")],
        torch.get_default_dtype(),
        torch.is_inference_mode_enabled(),
        (cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.math_sdp_enabled()),
        (cuda.cudnn_sdp_enabled(), cuda.fp16_bf16_reduction_math_sdp_allowed()),
        aot_cache.TRACES.order_of_attention_backends(),
        (torch.backends.cudnn.enabled, torch.backends.mkldnn.enabled),
        (torch.backends.opt_einsum.enabled, torch.backends.opt_einsum.strategy),
        sys.float_info.min / 2 == 0,  # Tracing folds constants under set_flush_denormal.
    ]


def targets_of(nodes: list[fx.Node], builder: Builder) -> list[str]:
    values = (value for node in nodes for value in leaves(node.meta.get("example_value")))
    devices = {value.device for value in values if isinstance(value, torch.Tensor)}
    services = builder.services
    found = [services.gpu_platform(device.index) for device in devices if device.type == "cuda"]
    if torch.device("cpu") in devices:
        found.append(services.cpu_platform(torch.get_num_threads()))
    return sorted(device.target.text() for device in found)


def stored_entries(key: str) -> list[bytes]:
    """The entries of a key, newest first. They differ in their guards."""
    stored = _core.load_trace(key)
    return [] if stored is None else pickle.loads(stored)


def add_entry(key: str, entry: bytes) -> None:
    _core.store_trace(key, pickle.dumps([entry, *stored_entries(key)][:MOST_ENTRIES_OF_A_KEY]))


@contextlib.contextmanager
def serving(module: fx.GraphModule, inputs: Sequence[Any], builder: Builder) -> Iterator[Request]:
    nodes = [node for inner in modules_in(module) for node in inner.graph.nodes]
    # The key leaves out where the lines are, so that an entry survives a move of the code.
    positions: dict[str, int] = {}
    lines = [source_line(node.meta.get("stack_trace") or "") for node in nodes]
    facts = [
        [positions.setdefault(line, len(positions)) for line in lines],
        [module_path(node.meta) for node in nodes],
        [node.meta.get("custom") for node in nodes],
        builder.options.text(),
        sys.version_info[:2],
        targets_of(nodes, builder),
        settings_of_tracing(),
        aot_cache.facts_about_symbols(),
        TracedAliasing.of(module, inputs).placements,
        [getattr(given, "is_leaf", None) for given in inputs],
    ]
    tag = "fusewire " + hashlib.sha256(repr(facts).encode()).hexdigest()
    _requests.append(Request(builder, list(positions)))
    try:
        with aot_cache.redirected(stored_entries, add_entry, tag, inputs):
            yield _requests[-1]
    finally:
        _requests.pop()
