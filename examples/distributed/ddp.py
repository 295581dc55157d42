"""DistributedDataParallel. It communicates between the graphs, from hooks of its own.

torchrun --standalone --nproc-per-node 2 ddp.py
"""

from typing import Any

from torch.distributed.device_mesh import DeviceMesh
from torch.nn.parallel import DistributedDataParallel

from ranks import Compile, Scheme, Transformer, main


def prepare(model: Transformer, _mesh: DeviceMesh, compile_model: Compile) -> Any:
    # Dynamo splits the model at these buckets. They are small because the model is.
    return compile_model(DistributedDataParallel(model, bucket_cap_mb=1))


SCHEME = Scheme(prepare)

if __name__ == "__main__":
    main(SCHEME)
