"""Changes the form in which tensors pass from a forward graph to its backward."""

from typing import Any

import torch
from torch import Tensor, fx

from fusewire import _core, _torch
from fusewire._importer.saving_functions import (
    WORD_BITS,
    fusewire_from_bits,
    fusewire_supply,
    fusewire_temporary,
    fusewire_to_bits,
)
from fusewire._importer.values import leaves
from fusewire._runtime import host
from fusewire._torch import aot


def inherit_provenance(node: fx.Node, model: fx.Node) -> None:
    node.meta.update((key, model.meta.get(key)) for key in ("stack_trace", "nn_module_stack"))


class SavedTensors:
    """The forward's outputs after the user's match the backward's inputs after its numbers."""

    def __init__(self, forward: fx.GraphModule, backward: fx.GraphModule, visible: int) -> None:
        self._modules = forward, backward
        self._forward, self._backward = forward.graph, backward.graph
        self._visible = visible
        self._outputs = list(leaves(self._forward.output_node().args[0]))
        self._in_forward = {node.name: node for node in self._forward.nodes}
        self._in_backward = {node.name: node for node in self._backward.nodes}
        inputs = self._backward.find_nodes(op="placeholder")
        self._numbers = [node for node in inputs if _torch.is_sym_node(node)]
        self._tensors = [node for node in inputs if not _torch.is_sym_node(node)]
        self._first_work = next(node for node in self._backward.nodes if node.op != "placeholder")

    def _pass_on(
        self, name: str, before: fx.Node, value: Tensor, target: Any, *args: Any, **kwargs: Any
    ) -> tuple[fx.Node, fx.Node]:
        """A new node of the forward, and an input of the backward for it."""
        with self._forward.inserting_before(self._forward.output_node()):
            sent = self._forward.create_node("call_function", target, args, kwargs, name)
        with self._backward.inserting_before(before):
            received = self._backward.placeholder(sent.name)
        sent.meta["val"] = received.meta["val"] = value
        return sent, received

    def compress(self, name: str, form: _core.Saved) -> None:
        old = self._in_backward.get(name)
        if old is None or old not in self._tensors:
            return
        index = self._tensors.index(old)
        whole = self._outputs[self._visible + index]
        made = self._as_bits(whole, old, form) if form.in_bits else self._narrowed(whole, old, form)
        if made is None:
            return
        sent, received, restored = made
        whole.append(sent)
        next(node for node in self._backward.nodes if node in old.users).prepend(restored)
        restored.meta = dict(old.meta)
        inherit_provenance(sent, whole)
        old.replace_all_uses_with(restored)
        self._backward.erase_node(old)
        self._outputs[self._visible + index], self._tensors[index] = sent, received

    def _as_bits(
        self, whole: fx.Node, old: fx.Node, form: _core.Saved
    ) -> tuple[fx.Node, ...] | None:
        mask = old.meta["val"]
        with self._backward.inserting_before(self._first_work):
            sizes = _torch.nodes_for_sizes(mask.shape, self._numbers)
        if sizes is None:
            return None
        with _torch.without_guards(mask):
            words = mask.new_empty((mask.numel() + WORD_BITS - 1) // WORD_BITS, dtype=torch.int32)
        sent, received = self._pass_on(
            f"{old.name}_bits", old, words, fusewire_to_bits, whole, form.order
        )
        return (
            sent,
            received,
            self._backward.call_function(fusewire_from_bits, (received, form.order, sizes)),
        )

    def _narrowed(self, whole: fx.Node, old: fx.Node, form: _core.Saved) -> tuple[fx.Node, ...]:
        cast, wide = torch.ops.aten._to_copy.default, old.meta["val"]
        with _torch.without_guards(wide):
            narrow = torch.empty_like(wide, dtype=host.DTYPES[form.narrowed])
        sent, received = self._pass_on(
            f"{old.name}_narrow", old, narrow, cast, whole, dtype=narrow.dtype
        )
        return (
            sent,
            received,
            self._backward.call_function(cast, (received,), {"dtype": wide.dtype}),
        )

    def add_temporary(self, name: str, kept: _core.Temporary) -> None:
        made, again = self._in_forward.get(name), self._in_backward.get(name)
        if made is None or again is None or again.op != "call_function":
            return
        shape = list(kept.sizes), host.DTYPES[kept.dtype]
        with _torch.without_guards(next(leaves(made.meta["val"]))):
            value = fusewire_temporary(made.meta["val"], kept.ordinal, *shape)
        call = fusewire_temporary, made, kept.ordinal, *shape
        sent, received = self._pass_on(f"{name}_kept{kept.ordinal}", self._tensors[0], value, *call)
        with self._backward.inserting_after(again):
            self._backward.call_function(fusewire_supply, (again, kept.ordinal, received))
        inherit_provenance(sent, made)
        self._outputs.insert(self._visible, sent)
        self._tensors.insert(0, received)

    def finish(self) -> None:
        output = self._forward.output_node()
        added = len(self._outputs) - len(list(leaves(output.args[0])))
        output.args = (tuple(self._outputs),)
        aot.describe_more_saved_tensors(output, self._visible, added)
        for module in self._modules:
            module.recompile()
