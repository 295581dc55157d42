"""AOTAutograd's partitioner, and what it knows of the graph that it is compiling."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch._functorch import config as aot_config
from torch._functorch import partitioners
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from fusewire._torch.names import Feature, find

PARTITION = Feature(
    "the choice of what a forward saves",
    choose_saved="torch._functorch.partitioners:choose_saved_values_set",
    must_recompute="torch._functorch.partitioners:must_recompute",
    saved_output="torch._functorch._aot_autograd.descriptors:SavedForBackwardsAOTOutput",
)
GRADIENTS = Feature(
    "the choice of gradients' layouts",
    layout="torch._functorch._aot_autograd.schemas:MemoryFormatMeta",
    is_dense="torch._prims_common:is_non_overlapping_and_dense_or_false",
)
is_any_autocast_enabled = find("torch._C:_is_any_autocast_enabled", lambda: True)
top_hooks = find("torch:_C._autograd._top_saved_tensors_default_hooks", lambda _ignored: True)


def backward_outside_autocast() -> contextlib.AbstractContextManager[Any]:
    """By default a backward is traced under the forward's autocast, where eager's does not run."""
    if getattr(aot_config, "backward_pass_autocast", None) != "same_as_forward":
        return contextlib.nullcontext()
    return aot_config.patch(backward_pass_autocast="off")


def gradients_laid_out_as_outputs() -> contextlib.AbstractContextManager[Any]:
    """A backward copies each gradient that does not lie as it expects.

    The gradient of a dense output mostly lies as that does. That of a slice is contiguous, and a
    copy with the slice's strides would take the memory of its whole base.
    """
    if not GRADIENTS:
        return contextlib.nullcontext()
    guess = GRADIENTS.layout.from_tensor

    def from_tensor(output: torch.Tensor, *args: Any, **options: Any) -> Any:
        has_numbers = output.layout == torch.strided and all(type(n) is int for n in output.shape)
        is_dense = has_numbers and GRADIENTS.is_dense(output)
        with aot_config.patch(guess_tangent_strides_as_outputs=is_dense):
            return guess(output, *args, **options)

    return mock.patch.object(GRADIENTS.layout, "from_tensor", staticmethod(from_tensor))


def without_merging(joint: GraphModule, is_kept: Callable[[Node], bool]) -> Any:
    """A context in which splitting merges no equal nodes, if it would merge one that is kept."""
    kept = sum(map(is_kept, joint.graph.nodes))
    merged = find("torch._functorch.compile_utils:fx_graph_cse")
    if kept < 2 or (merged and sum(map(is_kept, merged(joint.graph).nodes)) == kept):
        return contextlib.nullcontext()
    return aot_config.patch(cse=False)


def split_joint_graph(
    joint: GraphModule, inputs: Any, choose: Callable[..., list[Node]], given: Mapping[str, Any]
) -> tuple[GraphModule, GraphModule]:
    """Saves what `choose` picks. PyTorch's own splitting knows each release's conventions."""

    def choose_saved(_graph: Any, nodes: Any, memory_budget: float) -> list[Node]:
        forward = dict.fromkeys(nodes.required_fw_nodes)  # In order, and quick to search.
        return choose(joint, forward, nodes.tangents_closure, memory_budget)

    choosing = mock.patch.object(partitioners, "choose_saved_values_set", choose_saved)
    with choosing if PARTITION else contextlib.nullcontext():
        return partitioners.min_cut_rematerialization_partition(joint, inputs, **given)


def describe_more_saved_tensors(output: Node, index: int, count: int) -> None:
    if descriptions := output.meta.get("desc"):
        first = len(descriptions)
        more = [PARTITION.saved_output(first + i) for i in range(count)]
        output.meta["desc"] = [*descriptions[:index], *more, *descriptions[index:]]


def facts_of_forward() -> Any:
    """What AOTAutograd knows of the forward that is being compiled, or None."""
    return getattr(TracingContext.try_get(), "fw_metadata", None)


def indices_of_parameters(inputs: Sequence[Any]) -> list[int]:
    """Where parameters and buffers are among the inputs of the forward that is being compiled."""
    facts = facts_of_forward()
    return [index for index in getattr(facts, "static_input_indices", ()) if index < len(inputs)]


def is_plain_call(inputs: Sequence[Any]) -> bool:
    """True if AOTAutograd would have neither a mode to turn off nor an input to unpack."""
    records = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)
    is_flat = all(isinstance(x, torch.Tensor | torch.SymInt | int) for x in inputs)
    return is_flat and not records and not is_any_autocast_enabled()


def wrappers_have_no_work(inputs: int | None) -> bool:
    """True if a plain call with so many inputs can go straight to the current inference graph."""
    facts = facts_of_forward()
    return (
        facts is not None
        and len(facts.input_info) == inputs
        and not any(x.mutates_data or x.mutates_metadata for x in facts.input_info)
        and all(out.output_type.name == "non_alias" for out in facts.output_info)
        and not (facts.dynamic_outputs or facts.tokens or facts.is_rng_op_functionalized)
        and facts.grad_enabled_mutation is None
    )


def forget_donated_buffers() -> None:
    """We check each as we take it. Unless told so, AOTAutograd refuses retain_graph=True."""
    facts = facts_of_forward()
    if donated := getattr(facts, "bw_donated_idxs", None):
        donated.clear()


def whole_of(description: Any) -> Any:
    """A part of a tensor subclass is described in terms of the whole."""
    while type(description).__name__.startswith("Subclass"):
        description = description.base
    return description


def mutated_inputs(module: GraphModule) -> set[str]:
    """The inputs that the graph writes, and those that AOTAutograd writes once it has run."""
    graph = module.graph
    outputs = map(whole_of, graph.output_node().meta.get("desc") or ())
    later = [output.mutated_input for output in outputs if hasattr(output, "mutated_input")]
    written = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    return {node.args[0].name for node in written} | {
        node.name
        for node in graph.find_nodes(op="placeholder")
        if whole_of(node.meta.get("desc")) in later
    }


def tangents_of(module: GraphModule) -> dict[int, bool]:
    """Finds the tensors among a backward's gradients, and whether each is a lazy conjugate."""
    return {
        index: node.meta["val"].is_conj()
        for index, node in enumerate(module.graph.find_nodes(op="placeholder"))
        if node.name.startswith("tangents") and isinstance(node.meta.get("val"), torch.Tensor)
    }


def merges_inputs(module: GraphModule) -> bool:
    """True if the graph takes one tensor in place of several that overlap."""
    kinds = (type(node.meta.get("desc")) for node in module.graph.find_nodes(op="placeholder"))
    return any(kind.__name__ in ("ViewBaseAOTInput", "SyntheticBaseAOTInput") for kind in kinds)


def keep_versions_of_outputs(forward: GraphModule, indices: Iterable[int]) -> None:
    """AOTAutograd would give a returned view a version of its own, and so hide changes of it."""
    facts, outputs = facts_of_forward(), forward.graph.output_node().meta.get("desc")
    if not outputs or not getattr(facts, "unsafe_view_out_indices", None):
        return
    kept = {outputs[p].idx for p in indices if type(outputs[p]).__name__ == "PlainAOTOutput"}
    facts.unsafe_view_out_indices = [i for i in facts.unsafe_view_out_indices if i not in kept]
    facts.num_unsafe_view_outputs = len(facts.unsafe_view_out_indices)


def has_saved_tensor_hooks() -> bool:
    return top_hooks(True) is not None
