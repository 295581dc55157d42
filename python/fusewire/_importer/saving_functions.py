"""The functions that the partition adds to a forward graph and its backward.

src/lower/saving.cpp lowers all four. Their bodies serve code that runs the graphs without Fusewire,
as compiled autograd does with a backward.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fusewire._importer.values import leaves

WORD_BITS = 32


def fusewire_to_bits(mask: Tensor, order: Sequence[int]) -> Tensor:
    flat = mask.permute(*order).flatten().int()
    words = F.pad(flat, (0, -flat.numel() % WORD_BITS)).view(-1, WORD_BITS)
    return (words << torch.arange(WORD_BITS, device=mask.device)).sum(1).int()


def fusewire_from_bits(words: Tensor, order: Sequence[int], sizes: Sequence[int]) -> Tensor:
    flat = (words[:, None] >> torch.arange(WORD_BITS, device=words.device)).flatten() & 1 != 0
    strides, stride = [0] * len(sizes), 1
    for dim in order[::-1]:
        strides[dim], stride = stride, stride * sizes[dim]
    return flat.as_strided(sizes, strides)


def fusewire_temporary(
    made: Any, _ordinal: int, sizes: Sequence[int], dtype: torch.dtype
) -> Tensor:
    """A temporary of the operator that `made` this. Only fusewire_supply takes it."""
    model: Tensor = next(leaves(made))
    return model.new_empty([n if n >= 0 else model.shape[-1 - n] for n in sizes], dtype=dtype)


def fusewire_supply(_made: Any, _ordinal: int, _temporary: Tensor) -> None:
    """Lets the operator that `made` this skip the work for one of its temporaries."""


FUNCTIONS = (fusewire_to_bits, fusewire_from_bits, fusewire_temporary, fusewire_supply)
