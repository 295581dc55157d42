"""Rewrites of operators that hide a matmul, so that their neighbours can fuse with it."""

import math
import string
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fusewire import _torch
from fusewire._tracing.eager_layouts import models_of

aten = torch.ops.aten

# Eager's trilinear takes one slice at a time, and so never holds a whole partial product.
MOST_PARTIAL_ELEMENTS = 1 << 25


def euclidean_distances(a: Tensor, b: Tensor) -> Tensor:
    """Two more columns let one matmul add both squared norms to the products."""
    a_norms, b_norms = (x.square().sum(-1, keepdim=True) for x in (a, b))
    left = torch.cat([a * -2, a_norms, torch.ones_like(a_norms)], -1)
    right = torch.cat([b, torch.ones_like(b_norms), b_norms], -1)
    return (left @ right.mT).clamp_min(0).sqrt()


def trilinear(*args: Any) -> Any:
    """It takes three tensors, the dimensions that each of them lacks, and those to sum."""
    tensors, lacking, summed = args[:3], args[3:6], args[6]
    rank = tensors[0].dim() + len(lacking[0])

    def letters(without: Sequence[int]) -> str:
        left_out = {dim % rank for dim in without}
        return "".join(string.ascii_letters[dim] for dim in range(rank) if dim not in left_out)

    names, result = [letters(dims) for dims in lacking], letters(summed)
    with _torch.outside_tracing():
        if not (models := models_of(*tensors)):
            return NotImplemented
    sizes = dict(
        zip("".join(names), (size for model in models for size in model.shape), strict=True)
    )
    if set(sizes) != set(letters(())):
        return NotImplemented

    def partial_elements(order: Sequence[int]) -> int:
        first, second, third = (set(names[i]) for i in order)
        return math.prod(sizes[name] for name in (first | second) & (third | set(result)))

    order = min([(0, 1, 2), (0, 2, 1), (1, 2, 0)], key=partial_elements)
    if partial_elements(order) > MOST_PARTIAL_ELEMENTS:
        return NotImplemented
    equation = f"{','.join(names[i] for i in order)}->{result}"
    return aten.einsum(equation, [tensors[i] for i in order]).contiguous()


CONTRACTIONS = {
    aten._euclidean_dist.default: euclidean_distances,
    aten._trilinear.default: trilinear,
}
