"""Saved tensors whose memory the caller can reach, and so may change before the backward.

A backward may recompute from an input or an output where eager saves something else. Eager lets the
caller change such a tensor in place, as in `x += block(x)`. So a forward saves a copy at first, and
*borrows* the tensor itself only once a step has shown that it stays as it is.
"""

import weakref
from collections import deque
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import fx

from fusewire import _torch
from fusewire._importer.values import is_strided
from fusewire._runtime import host
from fusewire._torch import aot

# Takes a list of inputs, which it empties, and returns one of outputs.
Boxed: TypeAlias = Callable[[list[Any]], list[Any]]
MOST_WATCHED = 1 << 14


class Exposure(NamedTuple):
    """The indices of a forward's outputs whose memory the caller can reach."""

    borrowed: tuple[int, ...] = ()
    # Each group has a saved tensor and a returned one on the same memory.
    groups: tuple[tuple[int, ...], ...] = ()


def storage_of(node: Any) -> int | None:
    value = node.meta.get("val") if isinstance(node, fx.Node) else None
    return _torch.storage_identity(value) if is_strided(value) else None  # type: ignore[arg-type]


def exposure_of(forward: fx.GraphModule, visible: int, exempt: Collection[str]) -> Exposure:
    """`exempt` names the saved tensors that nobody may change."""
    outputs: Any = forward.graph.output_node().args[0]
    inputs = set(map(storage_of, forward.graph.find_nodes(op="placeholder")))
    # A copy would lack the memory that lies beside the elements.
    read_beyond = {
        storage_of(node.args[0]) for node in forward.graph.nodes if "as_strided" in str(node.target)
    }
    by_storage: dict[int, list[int]] = {}
    for index, node in enumerate(outputs):
        if (storage := storage_of(node)) is not None:
            by_storage.setdefault(storage, []).append(index)
    borrowed, groups = [], []
    for storage, indices in by_storage.items():
        saved = [index for index in indices if index >= visible]
        if saved and indices[0] < visible and storage not in inputs:
            groups.append(tuple(indices))
        if (indices[0] < visible or storage in inputs) and storage not in read_beyond:
            borrowed += [index for index in saved if outputs[index].name not in exempt]
    return Exposure(tuple(borrowed), tuple(groups))


def sharing_version(owner: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    """`data`, but a change of it or of `owner` counts as one of both."""
    alias = owner.detach()
    alias.data = data
    return alias


class Stamp:
    """Tells if a tensor has been changed in place, without holding on to its memory."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._probe = sharing_version(tensor, tensor.new_empty(0))
        self._version = _torch.version_of(tensor)

    def has_changed(self) -> bool:
        return _torch.version_of(self._probe) != self._version


def is_parameter(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or (tensor.requires_grad and tensor.is_leaf)


class Loans:
    """Stands between one forward and its backward."""

    def __init__(self, exposure: Exposure, can_watch: bool) -> None:
        """A change of a tensor subclass does not show in the versions of its parts."""
        self._exposure = exposure
        self._is_changed = {} if can_watch else dict.fromkeys(exposure.borrowed, True)
        self._watched: deque[tuple[int, Stamp, weakref.ref[Any]]] = deque(maxlen=MOST_WATCHED)
        # Under saved-tensor hooks autograd checks no versions, so we keep them by storage.
        self._unchecked = weakref.WeakKeyDictionary[torch.UntypedStorage, Stamp]()

    def forward(self, graph: Boxed) -> Boxed:
        def run(arguments: list[Any]) -> list[Any]:
            outputs = graph(arguments)
            for first, *others in self._exposure.groups:
                for index in others:
                    if outputs[index] is not outputs[first]:
                        outputs[index] = sharing_version(outputs[first], outputs[index])
            if self._exposure.borrowed:
                self._lend(outputs)
            return outputs

        return run

    def backward(self, graph: Boxed) -> Boxed:
        def run(arguments: list[Any]) -> list[Any]:
            if self._watched:
                self._end_watch()
            if self._unchecked:
                self._check(arguments)
            return graph(arguments)

        return run if self._exposure.borrowed else graph

    def _lend(self, outputs: list[Any]) -> None:
        has_hooks = aot.has_saved_tensor_hooks()
        if self._unchecked and not has_hooks:
            self._unchecked.clear()
        # A program may never run the backward. A checkpoint's hooks drop what it will need.
        if self._watched and not has_hooks and self._watched[0][2]() is None:
            self._end_watch()
        for index in self._exposure.borrowed:
            tensor, is_changed = outputs[index], self._is_changed.get(index)
            # Autograd refuses to save a tensor that was made in inference mode.
            if not tensor.is_inference() and (is_changed is False or is_parameter(tensor)):
                if has_hooks:
                    self._unchecked[tensor.untyped_storage()] = Stamp(tensor)
                continue
            copy = outputs[index] = host.copy_as(tensor, tensor.dtype, tensor.stride())
            if is_changed is None and not tensor.is_inference():
                self._watched.append((index, Stamp(tensor), weakref.ref(copy.untyped_storage())))

    def _end_watch(self) -> None:
        watched, self._watched = self._watched, deque(maxlen=MOST_WATCHED)
        for index, stamp, _ in watched:
            self._is_changed[index] = self._is_changed.get(index) or stamp.has_changed()

    def _check(self, saved: list[Any]) -> None:
        for tensor in filter(is_strided, saved):
            stamp = self._unchecked.get(tensor.untyped_storage())
            if stamp is not None and stamp.has_changed():
                raise RuntimeError(
                    f"a tensor of shape {list(tensor.shape)} that the compiled backward needs has "
                    "been modified by an inplace operation since the forward"
                )
