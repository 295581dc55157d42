"""Splits a training graph into forward and backward, where the compiler chooses."""

import operator
import time
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusewire import _core, _torch
from fusewire._autograd import early_gradients, saving
from fusewire._graph import JointGraph, Phase
from fusewire._importer import collectives, user_kernels
from fusewire._importer.fx_import import Importer, with_mutations
from fusewire._importer.values import value_ids
from fusewire._runtime import host
from fusewire._runtime.platforms import platforms_for
from fusewire._torch import aot

SAVED_BY_USER = (CheckpointPolicy.MUST_SAVE, CheckpointPolicy.PREFER_SAVE)


class Partitioner:
    """Asks the compiler about one joint graph, and translates its answer."""

    def __init__(self, outputs: int, options: _core.Options, services: host.Services) -> None:
        self._outputs = outputs
        self._options = options
        self._services = services
        self.compressed: dict[str, _core.Saved] = {}
        self.temporaries: list[tuple[str, _core.Temporary]] = []
        self.saved_by_eager: set[str] = set()
        self.seconds = 0.0

    def choose(
        self,
        module: fx.GraphModule,
        forward: Collection[fx.Node],
        backward: Collection[fx.Node],
        budget: float,
    ) -> list[fx.Node]:
        """The nodes to save. Those in `backward` depend on a gradient."""
        start = time.perf_counter()
        wanted = [node for node in forward if node.meta.get("recompute") in SAVED_BY_USER]
        saved = self._choose(module, dict.fromkeys(forward), set(backward), wanted, budget)
        self.seconds = time.perf_counter() - start
        return saved

    def _choose(
        self,
        module: fx.GraphModule,
        forward: dict[fx.Node, None],
        backward: set[fx.Node],
        wanted: list[fx.Node],
        budget: float,
    ) -> list[fx.Node]:
        importer = Importer(module, self._services)
        importer.run(with_mutations(module, {}), self._outputs)
        results: Any = module.graph.output_node().args[0]
        gradients = [node for node in results[self._outputs :] if isinstance(node, fx.Node)]

        def values(nodes: Any) -> list[int]:
            return value_ids([importer.values.meanings[node] for node in nodes])

        makers = {index: node for node, indices in importer.nodes_of.items() for index in indices}
        phases = [phase_of(makers[index], forward, backward) for index in sorted(makers)]
        tangents = [node for node in backward if node.op == "placeholder"]
        joint = JointGraph(
            importer.graph, phases, values(tangents), values(gradients), values(wanted), budget
        )
        choice = _core.partition(
            joint, self._options, *platforms_for(importer.graph, self._services)
        )
        if early := choice.early:
            # A tuple comes before its parts, and so gives way to them.
            nodes = {v: node for node in importer.values.meanings for v in values([node])}
            moved = [nodes[value] for value in early.values]
            kept = early_gradients.move(nodes[early.tangent], moved, forward, backward)
            return self._choose(module, forward, backward, wanted + kept, budget)

        late = {makers[index] for index in choice.recomputed}.union(backward)
        late.update(node for node in importer.nodes_of if is_left_to_backward(node, forward, late))
        met = inputs_of_backward([*backward, *gradients], late, backward)
        saved = [node for node in module.graph.nodes if node in met]
        forms = {form.value: form for form in choice.saved if form.in_bits or form.narrowed}
        by_eager = {form.value for form in choice.saved if form.is_saved_by_eager}
        self.saved_by_eager = {node.name for node in saved if by_eager.intersection(values([node]))}
        for node in saved:
            self.compressed.update((node.name, forms[v]) for v in values([node]) if v in forms)
        self.temporaries = [(makers[kept.node].name, kept) for kept in choice.temporaries]
        return saved


def phase_of(node: fx.Node, forward: Collection[fx.Node], backward: Collection[fx.Node]) -> int:
    if node in backward:
        return int(Phase.BACKWARD)
    if node not in forward:
        return int(Phase.EITHER)
    return int(Phase.CHECKPOINTED if aot.PARTITION.must_recompute(node) else Phase.FORWARD)


def is_left_to_backward(node: fx.Node, forward: Collection[fx.Node], late: set[fx.Node]) -> bool:
    """A part of a tuple goes with the tuple, and what nothing has placed with its users."""
    if node.target is operator.getitem:
        return node.args[0] in late
    return node not in forward and not isinstance(
        node.meta.get("val"), torch.Tensor | tuple | list | dict
    )


def inputs_of_backward(
    roots: list[fx.Node], late: Collection[fx.Node], backward: Collection[fx.Node]
) -> set[fx.Node]:
    """Where the walk back from `roots` meets a number, or a node that is not `late`."""
    saved, seen, pending = set(), set(roots), list(roots)
    while pending:
        node = pending.pop()
        is_number = _torch.is_sym_node(node) and node not in backward
        if node.op == "get_attr" or (node in late and not is_number):
            pending += [given for given in node.all_input_nodes if given not in seen]
            seen.update(node.all_input_nodes)
        else:
            saved.add(node)
    return saved


def partition(
    joint: fx.GraphModule,
    inputs: Any,
    given: Mapping[str, Any],
    partitioner: Partitioner,
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """`given` is what AOTAutograd passes by name."""
    user_kernels.note_storages(joint.graph)
    collectives.keep_unused(joint.graph)
    # A rank that runs eagerly makes every call, so this one must too.
    with aot.without_merging(joint, collectives.is_start):
        forward, backward = aot.split_joint_graph(joint, inputs, partitioner.choose, given)
    collectives.remove_keepers(forward)
    collectives.remove_keepers(backward)
    if partitioner.compressed or partitioner.temporaries:
        saved = saving.SavedTensors(forward, backward, given["num_fwd_outputs"])
        for name, form in partitioner.compressed.items():
            saved.compress(name, form)
        for name, temporary in partitioner.temporaries:
            saved.add_temporary(name, temporary)
        saved.finish()
    return forward, backward
