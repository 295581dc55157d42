"""The entry point that torch.compile finds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from fusewire import _torch
from fusewire._driver.graph_compiler import GraphCompiler
from fusewire._driver.settings import settings_of
from fusewire._runtime.host import Services
from fusewire._saved import compiling as saved


def compile_with(
    services: Services,
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    settings = settings_of(mode, options or {}, _torch.allows_tf32())
    if saved.is_wanted(module, example_inputs):
        return saved.compile_to_save(settings, services, module, example_inputs, name)
    return GraphCompiler(settings.parsed(), services).trace(module, example_inputs, name)


def fusewire(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    services = Services(keeps_traces=True)
    return compile_with(services, module, example_inputs, mode=mode, options=options, name=name)
