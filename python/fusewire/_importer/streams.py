"""Graphs that switch streams inside.

All of such a graph's work goes to the caller's stream, in program order. The other streams only
have to seem as if they had run their share: what they were given before must be waited for, and
what they are given later must wait.
"""

from typing import Any

import torch
from torch import fx

from fusewire import _torch


def other_streams(module: fx.GraphModule) -> list[int]:
    found = {node.meta.get("custom", {}).get("stream") for node in module.graph.nodes}
    return sorted(index for index in found if index is not None)


def meet(*indices: int) -> None:
    """Makes the current stream and each of these wait for what the other has been given."""
    for index in indices:
        other: Any = _torch.STREAMS.by_index(index)
        current = torch.accelerator.current_stream(other.device)
        if other != current:
            current.wait_stream(other)
            other.wait_stream(current)
