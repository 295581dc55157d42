"""Rewrites of operators whose results tracing lays out otherwise than eager does.

Each works out eager's layout on meta tensors, and returns NotImplemented if tracing agrees. Any
operator that can afford a run in eager belongs in a table of probed_layouts.py instead.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fusewire import _torch
from fusewire._tracing.probed_layouts import PROBED_CORRECTIONS

aten = torch.ops.aten

# Only these ranks have a channels-last format.
IMAGE_RANKS = (4, 5)
BINARY_NAMES = "add sub mul div remainder fmod eq ne lt le gt ge bitwise_and bitwise_or bitwise_xor"


def models_of(*tensors: Tensor) -> list[Tensor]:
    """Meta tensors with the layouts of tracing, or none if one of them depends on data."""
    models = [model for t in tensors if (model := _torch.at_traced_sizes(t)) is not None]
    return models if len(models) == len(tensors) else []


def order_of(*operands: Tensor) -> list[int]:
    """The dimensions of an elementwise result, outermost first."""
    return _torch.elementwise_order(*torch.broadcast_tensors(*operands))


def differ(shape: Sequence[int], *orders: list[int]) -> bool:
    moved = {tuple(dim for dim in order if shape[dim] > 1) for order in orders}
    return 0 not in shape and len(moved) > 1


def laid_out(value: Tensor, shape: Sequence[Any], order: list[int]) -> Tensor:
    empty = torch.empty_permuted(shape, order, dtype=value.dtype, device=value.device)
    return aten.copy(empty, value)


def operands_of_indexing(
    x: Tensor, indices: list[Tensor], first: int, is_cuda: bool
) -> list[Tensor]:
    """The operands as eager walks them, for adjacent indices from dimension `first` on."""
    end = first + len(indices)
    picked = torch.broadcast_shapes(*(given.shape for given in indices))
    shape = (*x.shape[:first], *picked, *x.shape[end:])
    strides = (*x.stride()[:first], *[0] * len(picked), *x.stride()[end:])
    spread = [given.expand(picked) for given in indices]
    if is_cuda and len({given.stride() for given in spread}) > 1:
        spread = [given.contiguous() for given in spread]
    padded = (*[1] * first, *picked, *[1] * (x.dim() - end))
    source = torch.empty_strided(shape, strides, device="meta")
    return [source, *(given.reshape(padded) for given in spread)]


def index(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    """Tracing follows `x` alone, where eager also looks at the indices."""
    positions = [position for position, given in enumerate(indices) if given is not None]
    tensors = [given for given in indices if given is not None]
    is_plain = all(given.dtype == torch.int64 and given.device == x.device for given in tensors)
    if not positions or positions[-1] - positions[0] >= len(positions) or not is_plain:
        return NotImplemented
    with _torch.outside_tracing():
        if not (models := models_of(x, *tensors)):
            return NotImplemented
        operands = operands_of_indexing(models[0], models[1:], positions[0], x.is_cuda)
        eager = order_of(*operands)
        if not differ(operands[0].shape, eager, order_of(operands[0])):
            return NotImplemented
    result = aten._unsafe_index(x, indices)
    return laid_out(result, result.shape, eager)


def repeating_dims(x: Tensor) -> list[int]:
    """The dimensions that were expanded. Comparing a symbol would add a guard."""
    return [
        dim
        for dim, (size, stride) in enumerate(zip(x.shape, x.stride(), strict=True))
        if isinstance(stride, int) and stride == 0 and (not isinstance(size, int) or size > 1)
    ]


def without_repeats(x: Tensor) -> Tensor:
    for dim in repeating_dims(x):
        x = aten.slice(x, dim, 0, 1)
    return x


def binary(operator: Callable[..., Tensor]) -> Callable[..., Any]:
    """A cast makes an expanded operand dense, and tracing casts other operands than eager does."""

    def correction(a: Tensor, b: Tensor, **options: Any) -> Any:
        is_pair = all(isinstance(x, Tensor) and x.layout == torch.strided for x in (a, b))
        if not is_pair or not (repeating_dims(a) or repeating_dims(b)):
            return NotImplemented
        common = torch.result_type(a, b)
        if operator is aten.div.Tensor and not (common.is_floating_point or common.is_complex):
            common = torch.get_default_dtype()
        is_cast = [x.dtype != common for x in (a, b)]
        if not any(is_cast) and common not in (torch.float16, torch.bfloat16):
            return NotImplemented
        with _torch.outside_tracing():
            if not (models := models_of(a, b)):
                return NotImplemented
            forms = [(model, torch.empty_like(model)) for model in models]
            possible = [order_of(first, second) for first in forms[0] for second in forms[1]]
            if not differ(torch.broadcast_shapes(models[0].shape, models[1].shape), *possible):
                return NotImplemented
            on_cpu = a.is_cpu and b.is_cpu  # A GPU casts as it loads.
            eager = order_of(forms[0][on_cpu and is_cast[0]], forms[1][on_cpu and is_cast[1]])
        result = operator(without_repeats(a), without_repeats(b), **options)
        return laid_out(result, torch.broadcast_shapes(a.shape, b.shape), eager)

    return correction


def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    """On a CPU eager joins two slices, which keeps a channels-last format."""
    is_static = all(isinstance(shift, int) for shift in shifts)
    if not x.is_cpu or x.dim() not in IMAGE_RANKS or len(shifts) != len(dims) or not is_static:
        return NotImplemented
    with _torch.outside_tracing():
        if not (models := models_of(x)) or models[0].is_contiguous() or not models[0].numel():
            return NotImplemented
        (model,) = models
        for shift, dim in zip(shifts, dims, strict=True):
            size = model.shape[dim]
            model = torch.cat(model.split([-shift % size, size - -shift % size], dim), dim)
        if model.is_contiguous():
            return NotImplemented
        eager = order_of(model)
    return laid_out(aten.roll(x.contiguous(), shifts, dims), x.shape, eager)


def view(x: Tensor, shape: Sequence[int]) -> Any:
    """Tracing gives other strides to dimensions of size 1, and those decide the memory format."""
    numbers = (*x.shape, *x.stride(), *shape)
    if len(shape) not in IMAGE_RANKS or not all(isinstance(n, int) for n in numbers):
        return NotImplemented
    if x.is_contiguous():
        return NotImplemented
    with _torch.outside_tracing(), _torch.with_eagers_own_kernels():
        try:
            eager = models_of(x)[0].view(shape)
        except RuntimeError:
            return NotImplemented  # Tracing reports it.
    if 1 not in eager.shape:
        return NotImplemented
    if _torch.memory_format_of(aten._unsafe_view(x, shape)) == _torch.memory_format_of(eager):
        return NotImplemented
    return aten.as_strided(x, eager.shape, eager.stride())


BINARY = [getattr(aten, name).Tensor for name in BINARY_NAMES.split()]
BINARY += [aten.maximum.default, aten.minimum.default]

LAYOUT_CORRECTIONS: dict[Any, Callable[..., Any]] = {
    aten.index.Tensor: index,
    aten.roll.default: roll,
    aten.view.default: view,
    **{operator: binary(operator) for operator in BINARY},
    **PROBED_CORRECTIONS,
}
