"""Runs AOTAutograd on a graph of Dynamo's, and compiles each graph that it makes."""

import contextlib
import functools
import itertools
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from fusewire import _core, _torch
from fusewire._autograd import partition, region_split
from fusewire._autograd.lending import Exposure, exposure_of
from fusewire._driver import trace_cache
from fusewire._driver.building import Builder, is_subclass, unboxed
from fusewire._driver.trace_cache import CompiledGraph
from fusewire._driver.translated import TranslatedGraph, digest_of
from fusewire._graph import CPU, Input
from fusewire._importer import collectives, streams
from fusewire._importer.fx_import import Importer, with_mutations
from fusewire._report.origin import origin_of
from fusewire._runtime import disk_cache
from fusewire._runtime.host import Services
from fusewire._support import progress
from fusewire._support.collector import without_garbage_collection
from fusewire._torch import aot, aot_cache, composites, precompiled, resizing
from fusewire._torch.regions import with_one_schema_each
from fusewire._tracing import mistraced, probed_layouts, regions
from fusewire._tracing.aliasing import Conditions, TracedAliasing, or_eagerly
from fusewire._tracing.decompositions import DECOMPOSITIONS, composites_for

log = logging.getLogger("fusewire")


@dataclass
class Capture:
    """What a compile leaves for a graph that is to be saved."""

    entry: Any = None  # AOTAutograd's, with our compiled graphs inside.
    conditions: Conditions | None = None
    threads: int = field(default_factory=torch.get_num_threads)


class GraphCompiler:
    """Compiles the graphs that AOTAutograd makes of one graph of Dynamo's."""

    def __init__(
        self, options: _core.Options, services: Services, capture: Capture | None = None
    ) -> None:
        self._builder = Builder(options, services)
        self._capture = capture
        self._visible_outputs: int | None = None
        self._plain_inputs: int | None = None
        self._has_subclasses = False
        self._is_kept = False
        self._risks = mistraced.Risks()
        self._activations: list[bool] = []  # Whether autograd saw each input being made.
        self._partition_seconds = 0.0
        self._saved_by_eager: set[str] = set()
        # The backward returns these, and a jagged gradient needs its offsets, not a copy of them.
        self._passed_through: set[str] = set()
        # How the backward gets its inputs. The forward may save a tensor in a layout of its choice.
        self._saved: dict[str, Input] = {}
        self._output_places: dict[str, int] = {}

    def trace(
        self, module: fx.GraphModule, example_inputs: Sequence[Any], name: str | None = None
    ) -> Callable[..., Any]:
        self._builder.origin = origin_of(module, name)
        try:
            return self._trace(module, example_inputs)
        except Exception as error:
            if not self._risks.explain(error):
                raise
            log.info("a graph runs eagerly: %s", error)
            return module

    def _trace(self, module: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        if not _torch.STREAMS and streams.other_streams(module):
            raise mistraced.Mistraced("it switches streams, which this PyTorch does not name")
        if isinstance(module, fx.GraphModule):
            regions.flatten_nested(module)
        self._risks = mistraced.risks_of(module, example_inputs)
        collectives.replace_in_place_forms(module)
        self._plain_inputs = len(example_inputs) if aot.is_plain_call(example_inputs) else None
        device_id = self._builder.services.device_id
        self._has_subclasses = any(map(is_subclass, example_inputs))
        # On a GPU another stream may still read what the caller has dropped.
        self._activations = [
            getattr(x, "grad_fn", None) is not None and x.is_cpu and device_id(x.device) == CPU
            for x in example_inputs
        ]
        # Compiled autograd passes lists, which a call empties.
        self._builder.can_decline = not any(isinstance(x, list) for x in example_inputs)
        may_keep = self._builder.services.keeps_traces and not self._risks.restrided_inputs
        self._is_kept = bool(self._capture) or (
            may_keep and trace_cache.can_cache(module, example_inputs)
        )
        forward: Any = functools.partial(self.compile, "forward")
        compile_all = _torch.aot_autograd(
            inference_compiler=functools.partial(self.compile, "inference"),
            fw_compiler=aot_cache.TRACES.caching(CompiledGraph, forward)
            if self._is_kept
            else forward,
            bw_compiler=functools.partial(self.compile, "backward"),
            partition_fn=self.partition,
            decompositions=DECOMPOSITIONS,  # type: ignore[arg-type]
            keep_inference_input_mutations=True,
        )
        with (
            progress.shown(),
            without_garbage_collection(),
            disk_cache.in_use(),
            aot.backward_outside_autocast(),
            aot.gradients_laid_out_as_outputs(),
            resizing.kept_whole(),
            composites.replaced(composites_for(self._builder.options)),
            with_one_schema_each(),
            probed_layouts.correcting_composites(module),
            self._keeping(module, example_inputs) as request,
        ):
            wrapped = compile_all(module, example_inputs)
        # The wrappers take a third of the host's time for a small graph.
        compiled = unboxed(request.whole_call) if request and request.whole_call else wrapped
        is_merged = self._builder.merges_inputs and isinstance(module, fx.GraphModule)
        aliasing = TracedAliasing.of(module, example_inputs) if is_merged else None
        conditions = Conditions(self._risks.filling_inputs(), aliasing)
        if not any(conditions) and not self._builder.may_decline:
            return compiled
        if self._capture:
            self._capture.conditions = conditions
        return or_eagerly(compiled, module, conditions)

    def _keeping(
        self, module: fx.GraphModule, inputs: Sequence[Any]
    ) -> contextlib.AbstractContextManager[trace_cache.Request | None]:
        if self._capture:
            return precompiled.capturing_entry(functools.partial(setattr, self._capture, "entry"))
        if self._is_kept:
            return trace_cache.serving(module, inputs, self._builder)
        return contextlib.nullcontext()

    def partition(
        self, joint: fx.GraphModule, inputs: Any, **options: Any
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        is_region = not inputs
        if is_region and regions.can_be_copied(joint):
            return region_split.split(joint, options["num_fwd_outputs"])
        regions.inline_all(joint)
        self._visible_outputs = options["num_fwd_outputs"]
        self._guard_collectives(joint)
        partitioner = partition.Partitioner(
            options["num_fwd_outputs"], self._builder.options, self._builder.services
        )
        graphs = partition.partition(joint, inputs, options, partitioner)
        self._partition_seconds, self._saved_by_eager = (
            partitioner.seconds,
            partitioner.saved_by_eager,
        )
        for half in graphs if is_region else ():
            half.meta[regions.STAYS_A_CALL] = True
        self._passed_through = {n.name for n in graphs[1].graph.output_node().all_input_nodes}
        return graphs

    def _guard_collectives(self, module: fx.GraphModule) -> None:
        builder = self._builder
        collectives.guard_small_sizes(module, builder.options, builder.services.device_id)

    def _translate(
        self, kind: str, module: fx.GraphModule, inputs: Mapping[str, Input]
    ) -> TranslatedGraph:
        start = time.perf_counter()
        importer = Importer(module, self._builder.services)
        # Autograd itself orders a backward's stream against those of its forward.
        importer.streams = streams.other_streams(module) if kind != "backward" else []
        importer.run(inputs, self._visible_outputs if kind == "forward" else None)
        names = [node.name for node in module.graph.find_nodes(op="placeholder")]
        places = self._output_places if kind == "backward" else {}
        earlier = {"partition": self._partition_seconds} if kind == "forward" else {}
        return TranslatedGraph(
            kind,
            importer.graph,
            digest_of(importer.graph),
            importer.table,
            importer.output_places,
            self._has_subclasses,
            any(map(_torch.is_sym_node, module.graph.find_nodes(op="placeholder"))),
            kind == "inference" and self._is_kept and aot.wrappers_have_no_work(self._plain_inputs),
            kind != "backward" and aot.merges_inputs(module),
            self._exposure_of(module, inputs) if kind == "forward" else Exposure(),
            aot.tangents_of(module),
            {i: places[name] for i, name in enumerate(names) if name in places},
            earlier | {"import": time.perf_counter() - start},
        )

    def _exposure_of(self, forward: fx.GraphModule, inputs: Mapping[str, Input]) -> Exposure:
        visible = self._visible_outputs or 0
        if self._has_subclasses:
            # Their parts look like any other tensors when the graph runs.
            parameters = {name for name, given in inputs.items() if given.is_static}
            exempt = self._saved_by_eager | parameters | self._passed_through
            return Exposure(exposure_of(forward, visible, exempt).borrowed)
        exposure = exposure_of(forward, visible, self._saved_by_eager)
        aot.keep_versions_of_outputs(forward, itertools.chain(*exposure.groups))
        return exposure

    def compile(self, kind: str, module: fx.GraphModule, _inputs: Any) -> Callable[..., Any]:
        if kind == "backward":
            translated = self._translate(kind, module, self._saved)
            if self._is_kept:
                return CompiledGraph(translated, self._builder.build_for_kept_trace(translated))
            return CompiledGraph(translated, self._builder.build(translated)[0])

        if kind == "inference":
            regions.inline_all(module)
        self._risks.check(module)
        if kind == "inference":
            self._guard_collectives(module)
        names = [node.name for node in module.graph.find_nodes(op="placeholder")]
        inputs = {names[index]: Input(is_static=True) for index in aot.indices_of_parameters(names)}
        translated = self._translate(kind, module, with_mutations(module, inputs))
        run, compilation = self._builder.build(translated)
        if kind == "forward":
            aot.forget_donated_buffers()
            self._output_places = places_of_outputs(module, translated)
            self._saved = inputs | saved_forms(module, self._output_places, compilation, inputs)
            # As a rule only the backward still holds what an earlier graph has handed to this one.
            for name in itertools.compress(names, self._activations):
                self._saved[name] = self._saved.get(name, Input())._replace(is_donated=True)
        return CompiledGraph(translated, run)


def places_of_outputs(forward: fx.GraphModule, translated: TranslatedGraph) -> dict[str, int]:
    outputs: Any = forward.graph.output_node().args[0]
    pairs = zip(outputs, translated.output_places, strict=True)
    return {node.name: place for node, place in pairs if isinstance(node, fx.Node)}


def saved_forms(
    forward: fx.GraphModule,
    places: Mapping[str, int],
    compilation: _core.Compilation,
    parameters: Mapping[str, Input],
) -> dict[str, Input]:
    """The form of each output of the forward, by the name that it has in the backward."""

    def is_parameter(node: fx.Node) -> bool:
        while getattr(node.target, "is_view", False):
            node = node.all_input_nodes[0]
        return node.name in parameters

    arrangements, donated = compilation.output_arrangements, compilation.donated_outputs
    return {
        node.name: Input(
            order=arrangements[places[node.name]].order,
            padding=arrangements[places[node.name]].padding,
            is_donated=donated[places[node.name]],
            is_static=is_parameter(node),
        )
        for node in forward.graph.output_node().all_input_nodes
    }
