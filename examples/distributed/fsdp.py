"""FSDP2. It gathers each block's parameters before that block's graph, from hooks of its own.

torchrun --standalone --nproc-per-node 2 fsdp.py
"""

from typing import Any

from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

from ranks import Compile, Scheme, Transformer, main


def prepare(model: Transformer, mesh: DeviceMesh, compile_model: Compile) -> Any:
    for place, block in enumerate(model.blocks):
        model.blocks[place] = compile_model(block)
        fully_shard(model.blocks[place], mesh=mesh)
    return fully_shard(model, mesh=mesh)


SCHEME = Scheme(prepare)

if __name__ == "__main__":
    main(SCHEME)
