"""Finds the graphs that AOTAutograd traces wrongly, so that they can run eagerly."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from fusewire import _core, _torch
from fusewire._importer.values import is_strided, nodes_in
from fusewire._torch import aot
from fusewire._tracing.aliasing import fill_their_storages

aten = torch.ops.aten
UNFOLDS = ("unfold", torch.Tensor.unfold, aten.unfold, aten.unfold.default)


class Mistraced(Exception):
    pass


def is_about_tracing(error: Exception) -> bool:
    """PyTorch refuses to trace a write through windows that may overlap, which eager allows."""
    refusal = "While executing unfold, functionalization encountered"
    return isinstance(error, Mistraced) or str(error).startswith(refusal)


def is_written(example: torch.Tensor) -> bool:
    return example.is_inference() or _torch.version_of(example) > 0


def written_inputs(module: torch.nn.Module) -> dict[int, torch.Tensor]:
    """The examples of those inputs of Dynamo's graph that it may change, by index."""
    nodes = module.graph.find_nodes(op="placeholder") if isinstance(module, fx.GraphModule) else ()
    examples = enumerate(node.meta.get("example_value") for node in nodes)
    return {index: x for index, x in examples if is_strided(x) and is_written(x)}  # type: ignore[arg-type, misc]


def may_write_shared_activation(module: torch.nn.Module) -> bool:
    """Inspects Dynamo's graph, whose examples can look written although they are not."""
    activations = [x for x in written_inputs(module).values() if x.grad_fn is not None]
    return max(Counter(map(_torch.storage_identity, activations)).values(), default=0) > 1


def check_activations(traced: fx.GraphModule) -> None:
    """Tracing merges inputs that share memory, and in training often fails to undo that."""
    inputs = {n.name: n.meta.get("val") for n in traced.graph.find_nodes(op="placeholder")}
    storages = {name: _torch.storage_identity(x) for name, x in inputs.items() if is_strided(x)}  # type: ignore[arg-type]
    sharers = Counter(storages.values())
    is_shared = (sharers[storages[name]] > 1 for name in aot.mutated_inputs(traced) & set(storages))
    if aot.merges_inputs(traced) or any(is_shared):
        raise Mistraced("it changes an activation that another input shares memory with")


def check_effects(traced: fx.GraphModule) -> None:
    """Tracing passes no token to a graph whose inputs it has merged."""
    if aot.merges_inputs(traced) and any("with_effects" in str(n.target) for n in nodes_in(traced)):
        raise Mistraced("it changes inputs that overlap, and has an operator with an effect")


def written_and_restrided(module: torch.nn.Module) -> list[int]:
    """The indices of inputs whose new values as_strided may read. Tracing may put such a value
    into a storage of its own, which is harmless only for inputs that fill theirs."""
    nodes = (node for node in nodes_in(module) if "as_strided" in str(node.target))
    examples = (given.meta.get("example_value") for node in nodes for given in node.all_input_nodes)
    storages = set(map(_torch.storage_identity, filter(is_strided, examples)))  # type: ignore[arg-type]
    written = written_inputs(module) if storages else {}
    return [index for index, x in written.items() if _torch.storage_identity(x) in storages]


def source_of_storage(node: fx.Node) -> fx.Node:
    while getattr(node.target, "is_view", False) or _core.inherits_storage(str(node.target)):
        node = node.all_input_nodes[0]
    return node


def check_restrides(traced: fx.GraphModule) -> None:
    """Each as_strided must still see the storage of an input."""
    nodes = (node for node in nodes_in(traced) if "as_strided" in str(node.target))
    if any(source_of_storage(node).op != "placeholder" for node in nodes):
        raise Mistraced("it changes a part of a storage that as_strided reads")


def last_offset(x: torch.Tensor) -> Any:
    steps = zip(x.shape, x.stride(), strict=True)
    return x.storage_offset() + sum((size - 1) * stride for size, stride in steps)


def check_reach(traced: fx.GraphModule) -> None:
    """A kernel takes an input to end at its own elements, and as_strided may reach past them."""
    for node in traced.graph.find_nodes(op="call_function", target=aten.as_strided.default):
        source = source_of_storage(node)
        view, x = node.meta["val"], source.meta.get("val")
        if source.op != "placeholder" or x is None or x.dtype != view.dtype:
            continue
        is_outside = view.storage_offset() < x.storage_offset(), last_offset(view) > last_offset(x)
        if any(map(_torch.guard_or_false, is_outside)):
            raise Mistraced("as_strided reaches memory beside an input")


def may_write_through_unfold(module: torch.nn.Module) -> bool:
    """Inspects Dynamo's graph, in which all but Triton kernels have run on their examples."""
    nodes = [node for node in nodes_in(module) if node.op.startswith("call")]
    examples = [node.meta.get("example_value") for node in nodes if node.target in UNFOLDS]
    if not examples or any("triton" in str(node.target) for node in nodes):
        return bool(examples)
    return any(x is None or is_written(x) for x in examples)


def check_unfolds(traced: fx.GraphModule) -> None:
    """Tracing undoes an unfold with its backward, which is right only if the windows tile."""
    for node in nodes_in(traced):
        if node.target is aten.unfold_backward.default:
            given: Any = fx.map_arg(node.args, lambda each: each.meta["val"])
            _, shape, dim, size, step = given
            if not _torch.statically_known_true((size == step) & (shape[dim] % size == 0)):
                raise Mistraced("it writes through an unfold whose windows do not tile")


@dataclass(frozen=True)
class Risks:
    """What a graph of Dynamo's does that tracing may get wrong. Only its trace can tell."""

    writes_through_unfold: bool = False
    writes_shared_activation: bool = False
    restrided_inputs: Sequence[int] = ()  # The indices that `written_and_restrided` gives.
    loses_storage: bool = False  # One of those inputs does not fill its storage.

    def check(self, traced: fx.GraphModule) -> None:
        """Raises Mistraced if this forward or inference graph is wrong."""
        if self.writes_through_unfold:
            check_unfolds(traced)
        if self.writes_shared_activation:
            check_activations(traced)
        check_effects(traced)
        check_reach(traced)
        if self.loses_storage:
            check_restrides(traced)

    def explain(self, error: Exception) -> bool:
        """True if this error from tracing means that the graph must run eagerly."""
        # Merging shared activations trips PyTorch's own checks. Our errors have types of their own.
        is_pytorchs = type(error) in (AssertionError, RuntimeError)
        return (self.writes_shared_activation and is_pytorchs) or is_about_tracing(error)

    def filling_inputs(self) -> Sequence[int]:
        """Those that must fill their storages in later calls too."""
        return () if self.loses_storage else self.restrided_inputs


def risks_of(module: fx.GraphModule, inputs: Sequence[Any]) -> Risks:
    restrided = written_and_restrided(module)
    return Risks(
        writes_through_unfold=may_write_through_unfold(module),
        writes_shared_activation=may_write_shared_activation(module),
        restrided_inputs=restrided,
        loses_storage=not fill_their_storages(inputs, restrided),
    )
