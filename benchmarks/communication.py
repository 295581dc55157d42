"""The compiler's own estimate of exposed communication in a training step. It needs no GPU.

python communication.py --ranks 8 64
"""

import argparse
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import Replicate, Shard

ROOT = Path(__file__).parent.parent
sys.path += [str(ROOT / "tests" / "python"), str(ROOT / "examples" / "distributed")]
engines, rank_processes, ranks, sharded_in_graph, tensor_parallel = map(
    importlib.import_module,
    ("harness.engines", "harness.rank_processes", "ranks", "sharded_in_graph", "tensor_parallel"),
)

WIDTH, DEPTH, HEAD_WIDTH = 4096, 8, 128
SEQUENCES, LENGTH = 4, 2048
GPUS_OF_A_NODE = 8

SCHEMES: dict[str, Callable[[Any, DeviceMesh], Any]] = {
    "replicated": lambda model, mesh: sharded_in_graph.distribute(model, mesh, Replicate()),
    "sharded": lambda model, mesh: sharded_in_graph.distribute(model, mesh, Shard(0)),
    "tensor parallel": lambda model, mesh: tensor_parallel.prepare(model, mesh, lambda same: same),
}


def estimate(model: Any, overlap: bool) -> str:
    torch.compiler.reset()
    tokens = torch.zeros(SEQUENCES, LENGTH + 1, dtype=torch.int64)
    graphs = engines.plan(
        model, (tokens,), options={"overlap": overlap, "bucket_collectives": True}
    )
    sent = [each for graph in graphs for each in graph["collectives"]]
    step = sum(graph["estimated_seconds"] for graph in graphs)
    whole, exposed = (sum(each[f"{k}_seconds"] for each in sent) for k in ("estimated", "exposed"))
    peak = max(graph["peak_bytes"] for graph in graphs)
    return (
        f"step {1e3 * step:6.1f} ms, communication {1e3 * whole:5.1f} ms in {len(sent):3} calls, "
        f"exposed {1e3 * exposed:5.1f} ms, peak {peak / 2**20:6.0f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[8, 64])
    for size in parser.parse_args().ranks:
        with rank_processes.pretended_group(size):
            mesh = init_device_mesh("cpu", (dist.get_world_size(),))
            for name, spread in SCHEMES.items():
                if name == "tensor parallel" and size > GPUS_OF_A_NODE:
                    continue
                with torch.device("meta"):
                    model = ranks.Transformer(WIDTH, DEPTH, HEAD_WIDTH).bfloat16()
                spread(model.to_empty(device="cpu"), mesh)
                for overlap in (False, True):
                    print(f"{size:3} {name:15} overlap={overlap!s:5} {estimate(model, overlap)}")


if __name__ == "__main__":
    main()
