"""The entry point that torch.compile finds."""

import functools
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import fx

from fusewire import _core, _partition, _report, _streams, _torch
from fusewire._decompositions import DECOMPOSITIONS
from fusewire._fx_import import Importer
from fusewire._graph import Input
from fusewire._host import Services

log = logging.getLogger("fusewire")

# Takes a list of inputs, which it empties, and returns one of outputs.
Boxed: TypeAlias = Callable[[list[Any]], list[Any]]


def is_subclass(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and type(value) not in (torch.Tensor, torch.nn.Parameter)


def on_plain_tensors(graph: Boxed) -> Boxed:
    """A subclass's __torch_function__ has been traced already, and must not run a second time."""

    def run(arguments: list[Any]) -> list[Any]:
        with _torch.without_subclass_overrides():
            arguments[:] = [a.as_subclass(torch.Tensor) if is_subclass(a) else a for a in arguments]
        return graph(arguments)

    return run


def outside_autocast(graph: Boxed) -> Boxed:
    """Tracing has fixed every dtype. AOTAutograd sees to this only if the forward was autocast."""

    def run(arguments: list[Any]) -> list[Any]:
        with _torch.without_autocast():
            return graph(arguments)

    return run


class GraphCompiler:
    """Compiles the graphs that AOTAutograd makes of one graph of Dynamo's."""

    def __init__(self, options: _core.Options, services: Services) -> None:
        self._options = options
        self._services = services
        self._visible_outputs: int | None = None
        self._has_subclasses = False
        # The forward may save a tensor in a layout of its choice, which the backward must know.
        self._saved: dict[str, Input] = {}

    def trace(self, module: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        self._has_subclasses = any(map(is_subclass, example_inputs))
        compile_all = _torch.aot_autograd(
            inference_compiler=functools.partial(self.compile, "inference"),
            fw_compiler=functools.partial(self.compile, "forward"),
            bw_compiler=functools.partial(self.compile, "backward"),
            partition_fn=self.partition,
            decompositions=DECOMPOSITIONS,
            keep_inference_input_mutations=True,
        )
        with _torch.backward_outside_autocast():
            return compile_all(module, example_inputs)

    def partition(
        self, joint: fx.GraphModule, inputs: Any, **options: Any
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        self._visible_outputs = options["num_fwd_outputs"]
        return _partition.partition(joint, inputs, options, self._options, self._services)

    def compile(self, kind: str, module: fx.GraphModule, _inputs: Any) -> Callable[..., Any]:
        start = time.perf_counter()
        importer = Importer(module, self._services)
        # Autograd itself orders a backward's stream against those of its forward.
        importer.streams = _streams.other_streams(module) if kind != "backward" else []
        importer.run(
            self._saved if kind == "backward" else {},
            self._visible_outputs if kind == "forward" else None,
        )
        cpu, gpu = importer.devices()
        import_seconds = time.perf_counter() - start

        is_logged = log.isEnabledFor(logging.DEBUG)
        compilation = _core.compile(
            importer.graph, importer.user_kernels(), self._options, cpu, gpu, is_logged
        )
        if kind == "forward":
            outputs: Any = module.graph.output_node().args[0]
            orders, donated = compilation.output_orders, compilation.donated_outputs
            for output, place in zip(outputs, importer.output_places, strict=True):
                if orders[place] or donated[place]:
                    self._saved[output.name] = Input(order=orders[place], is_donated=donated[place])
        for stage, text in compilation.stages():
            if text:
                log.debug("%s graph after '%s':\n%s", kind, stage, text)
        _report.record(kind, compilation, import_seconds)

        run: Any = _core.BoundGraph(
            compilation, self._services, importer.table, importer.output_places
        )
        if self._has_subclasses:
            run = on_plain_tensors(run)
        if kind == "backward":
            run = outside_autocast(run)
        run._boxed_call = True
        return run


def compile_with(
    services: Services,
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    compiler = GraphCompiler(_core.Options.parse(mode or "default", dict(options or {})), services)
    return compiler.trace(module, example_inputs)


def fusewire(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    return compile_with(Services(), module, example_inputs, mode=mode, options=options)
