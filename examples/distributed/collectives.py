"""Data parallelism with explicit functional collectives, which all-reduce each gradient.

torchrun --standalone --nproc-per-node 2 collectives.py
"""

from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import DeviceMesh

from ranks import Compile, Scheme, Transformer, main


class Shared(torch.autograd.Function):
    """A tensor that all ranks have. Its gradient is the mean of theirs."""

    @staticmethod
    def forward(_context: Any, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.view_as(tensor)

    @staticmethod
    def backward(_context: Any, gradient: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        share = gradient / dist.get_world_size()
        everyone: Any = dist.group.WORLD
        return collectives.wait_tensor(collectives.all_reduce(share, "sum", everyone))


def prepare(model: Transformer, _mesh: DeviceMesh, compile_model: Compile) -> Any:
    def loss(tokens: torch.Tensor) -> torch.Tensor:
        shared = {name: Shared.apply(tensor) for name, tensor in model.named_parameters()}
        return torch.func.functional_call(model, shared, (tokens,))

    return compile_model(loss)


SCHEME = Scheme(prepare)

if __name__ == "__main__":
    main(SCHEME)
