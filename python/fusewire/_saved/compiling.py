"""Compiles a graph of Dynamo's that PyTorch is going to save."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from fusewire import _core
from fusewire._driver import trace_cache
from fusewire._driver.graph_compiler import Capture, GraphCompiler
from fusewire._driver.settings import Settings
from fusewire._runtime.host import Services
from fusewire._saved import saving
from fusewire._saved.graph import SavedGraph
from fusewire._saved.precompile_cache import CacheEntry
from fusewire._torch import precompiled

log = logging.getLogger("fusewire")


def is_wanted(module: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    """A cache must not keep a trace that depends on code which no guard covers."""
    if precompiled.is_aot_compile():
        return True
    return precompiled.key_of(module) is not None and (
        precompiled.is_packaged()
        or (precompiled.is_caching_precompile() and trace_cache.can_cache(module, inputs))
    )


def compile_to_save(
    settings: Settings,
    services: Services,
    module: fx.GraphModule,
    inputs: Sequence[Any],
    name: str | None,
) -> Callable[..., Any]:
    capture = Capture()
    run = GraphCompiler(settings.parsed(), services, capture).trace(module, inputs, name)
    if run is module:
        return precompiled.SAVING.Eager(module) if precompiled.is_aot_compile() else module
    contents = functools.cache(lambda: saving.contents_of(capture, settings, module))
    graph = SavedGraph(run, contents, services)
    if precompiled.is_aot_compile():
        return graph
    try:
        contents()
    except _core.Error as error:
        log.info("a graph is left out of the precompile cache: %s", error)
    else:
        precompiled.SAVING.record(
            CacheEntry(precompiled.key_of(module), (lambda: graph.data, settings))
        )
    return run
