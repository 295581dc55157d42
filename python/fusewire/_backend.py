"""The entry point that torch.compile finds."""

import contextlib
import functools
import gc
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch import fx

from fusewire import (
    _cache,
    _collectives,
    _core,
    _partition,
    _progress,
    _streams,
    _torch,
    _trace_cache,
)
from fusewire._building import Builder, is_subclass, unboxed
from fusewire._decompositions import DECOMPOSITIONS
from fusewire._fx_import import Importer
from fusewire._graph import Input
from fusewire._host import Services
from fusewire._trace_cache import CompiledGraph
from fusewire._translated import TranslatedGraph, digest_of


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Tracing makes so many objects that the collector would walk the whole heap several times."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class GraphCompiler:
    """Compiles the graphs that AOTAutograd makes of one graph of Dynamo's."""

    def __init__(self, options: _core.Options, services: Services) -> None:
        self._builder = Builder(options, services)
        self._visible_outputs: int | None = None
        self._plain_inputs: int | None = None
        self._has_subclasses = False
        self._is_kept = False
        self._activations: list[bool] = []  # By input: whether autograd has seen it being made.
        self._partition_seconds = 0.0
        # How the backward gets its inputs. The forward may save a tensor in a layout of its choice.
        self._saved: dict[str, Input] = {}

    def trace(self, module: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        _collectives.replace_in_place_forms(module)
        self._plain_inputs = len(example_inputs) if _torch.is_plain_call(example_inputs) else None
        self._has_subclasses = any(map(is_subclass, example_inputs))
        self._activations = [getattr(x, "grad_fn", None) is not None for x in example_inputs]
        self._is_kept = self._builder.services.keeps_traces and _trace_cache.can_cache(
            module, example_inputs
        )
        forward: Any = functools.partial(self.compile, "forward")
        compile_all = _torch.aot_autograd(
            inference_compiler=functools.partial(self.compile, "inference"),
            fw_compiler=_torch.caching(CompiledGraph, forward) if self._is_kept else forward,
            bw_compiler=functools.partial(self.compile, "backward"),
            partition_fn=self.partition,
            decompositions=DECOMPOSITIONS,  # type: ignore[arg-type]
            keep_inference_input_mutations=True,
        )
        with (
            _progress.shown(),
            without_garbage_collection(),
            _cache.in_use(),
            _torch.backward_outside_autocast(),
            _trace_cache.serving(module, self._builder)
            if self._is_kept
            else contextlib.nullcontext() as request,
        ):
            wrapped = compile_all(module, example_inputs)
        # The wrappers take a third of the host's time for a small graph.
        return unboxed(request.whole_call) if request and request.whole_call else wrapped

    def partition(
        self, joint: fx.GraphModule, inputs: Any, **options: Any
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        self._visible_outputs = options["num_fwd_outputs"]
        self._guard_collectives(joint)
        cut = _partition.Cut(
            options["num_fwd_outputs"], self._builder.options, self._builder.services
        )
        graphs = _partition.partition(joint, inputs, options, cut)
        self._partition_seconds = cut.seconds
        return graphs

    def _guard_collectives(self, module: fx.GraphModule) -> None:
        is_simulated = self._builder.services.gpu_is_simulated
        _collectives.guard_small_sizes(module, self._builder.options, is_simulated)

    def _translate(
        self, kind: str, module: fx.GraphModule, inputs: Mapping[str, Input]
    ) -> TranslatedGraph:
        start = time.perf_counter()
        importer = Importer(module, self._builder.services)
        # Autograd itself orders a backward's stream against those of its forward.
        importer.streams = _streams.other_streams(module) if kind != "backward" else []
        importer.run(inputs, self._visible_outputs if kind == "forward" else None)
        earlier = {"partition": self._partition_seconds} if kind == "forward" else {}
        return TranslatedGraph(
            kind,
            importer.graph,
            digest_of(importer.graph),
            importer.table,
            importer.output_places,
            self._has_subclasses,
            any(map(_torch.is_sym_node, module.graph.find_nodes(op="placeholder"))),
            kind == "inference"
            and self._is_kept
            and _torch.wrappers_have_no_work(self._plain_inputs),
            earlier | {"import": time.perf_counter() - start},
        )

    def compile(self, kind: str, module: fx.GraphModule, _inputs: Any) -> Callable[..., Any]:
        if kind == "backward":
            translated = self._translate(kind, module, self._saved)
            if self._is_kept:
                return CompiledGraph(translated, self._builder.build_for_kept_trace(translated))
            return CompiledGraph(translated, self._builder.build(translated)[0])

        if kind == "inference":
            self._guard_collectives(module)
        names = [node.name for node in module.graph.find_nodes(op="placeholder")]
        inputs = {
            names[place]: Input(is_static=True) for place in _torch.places_of_parameters(names)
        }
        translated = self._translate(kind, module, inputs)
        run, compilation = self._builder.build(translated)
        if kind == "forward":
            _torch.forget_donated_buffers()
            self._saved = inputs | saved_forms(module, translated, compilation, inputs)
            # As a rule only the backward still holds what an earlier graph has handed to this one.
            for name in itertools.compress(names, self._activations):
                self._saved[name] = self._saved.get(name, Input())._replace(is_donated=True)
        return CompiledGraph(translated, run)


def saved_forms(
    forward: fx.GraphModule,
    translated: TranslatedGraph,
    compilation: _core.Compilation,
    parameters: Mapping[str, Input],
) -> dict[str, Input]:
    """By the names that the forward's outputs have in the backward."""

    def is_parameter(node: fx.Node) -> bool:
        while getattr(node.target, "is_view", False):
            node = node.all_input_nodes[0]
        return node.name in parameters

    outputs: Any = forward.graph.output_node().args[0]
    arrangements, donated = compilation.output_arrangements, compilation.donated_outputs
    return {
        node.name: Input(
            order=arrangements[place].order,
            padding=arrangements[place].padding,
            is_donated=donated[place],
            is_static=is_parameter(node),
        )
        for node, place in zip(outputs, translated.output_places, strict=True)
        if isinstance(node, fx.Node)
    }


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
