"""Attention of length 2,048 on a CPU in three spellings. The peer of each is eager's `fused`."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from workload import Target, Workload

LENGTH = 2048
MASKS: dict[str, Callable[..., Any] | None] = {
    "unmasked": None,
    "causal": lambda b, h, i, j: i >= j,
    "window": lambda b, h, i, j: (i >= j) & (i - j < 512),
}


def spelled(spelling: str, masking: str) -> Callable[[Target], Workload]:
    mask = MASKS[masking]

    def kept() -> Any:
        at = torch.arange(LENGTH)
        return mask and mask(0, 0, at[:, None], at)

    def written(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = q @ k.mT * q.shape[-1] ** -0.5
        return (scores.masked_fill(~kept(), -torch.inf) if mask else scores).softmax(-1) @ v

    def build(t: Target) -> Workload:
        blocks: Any = (
            create_block_mask(mask, None, None, LENGTH, LENGTH, t.device) if mask else None
        )
        given = kept() if masking == "window" else None
        spellings: dict[str, Callable[..., Any]] = {
            "fused": lambda q, k, v: F.scaled_dot_product_attention(
                q, k, v, given, is_causal=masking == "causal"
            ),
            "written": written,
            "flex": lambda q, k, v: flex_attention(q, k, v, block_mask=blocks),
        }
        return Workload(spellings[spelling], tuple(t.randn(1, 8, LENGTH, 128) for _ in range(3)))

    build.__name__ = f"{masking}_{spelling}"
    return build


WORKLOADS = [spelled(way, masking) for masking in MASKS for way in ("fused", "written", "flex")]
