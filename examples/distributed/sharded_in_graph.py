"""Sharded parameters through DTensor. Each is gathered for its use, and its gradient scattered.
Fusewire gathers ahead, and scatters while the backward goes on.

torchrun --standalone --nproc-per-node 2 sharded_in_graph.py
"""

from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Placement,
    Replicate,
    Shard,
    distribute_tensor,
)
from torch.nn.utils import parametrize

from ranks import Compile, Scheme, Transformer, main


class Whole(nn.Module):
    def forward(self, part: DTensor) -> torch.Tensor:
        return part.redistribute(placements=[Replicate()]).to_local(grad_placements=[Partial()])


def distribute(model: nn.Module, mesh: DeviceMesh, placement: Placement) -> None:
    """With `Replicate()` nothing is gathered, and the gradients are all-reduced."""
    for module in list(model.modules()):
        for name, whole in list(module.named_parameters(recurse=False)):
            part = distribute_tensor(whole.detach(), mesh, [placement], src_data_rank=None)
            module.register_parameter(name, nn.Parameter(part))
            parametrize.register_parametrization(module, name, Whole(), unsafe=True)


def prepare(model: Transformer, mesh: DeviceMesh, compile_model: Compile) -> Any:
    distribute(model, mesh, Shard(0))
    return compile_model(model)


SCHEME = Scheme(prepare)

if __name__ == "__main__":
    main(SCHEME)
