"""The entry point that torch.compile finds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from fusewire import _core, _torch
from fusewire._driver.graph_compiler import GraphCompiler
from fusewire._runtime.host import Services


def compile_with(
    services: Services,
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    parsed = _core.Options.parse(mode or "default", dict(options or {}), _torch.allows_tf32())
    return GraphCompiler(parsed, services).trace(module, example_inputs)


def fusewire(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    services = Services(keeps_traces=True)
    return compile_with(services, module, example_inputs, mode=mode, options=options)
