"""Tensor parallelism through DTensor. Its collectives are in the graphs, where Fusewire moves them.

torchrun --standalone --nproc-per-node 2 tensor_parallel.py
"""

from typing import Any

from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from ranks import Compile, Scheme, Transformer, main


def prepare(model: Transformer, mesh: DeviceMesh, compile_model: Compile) -> Any:
    for block in model.blocks:
        by_columns = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
        by_rows = {name: RowwiseParallel() for name in ("merge", "down")}
        parallelize_module(block, mesh, {**by_columns, **by_rows})
    return compile_model(model)


SCHEME = Scheme(prepare, shares_batches=True)

if __name__ == "__main__":
    main(SCHEME)
