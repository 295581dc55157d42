"""What the scripts beside it share: a small transformer, and training it eagerly and compiled."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

import fusewire

STEPS = 20
VOCABULARY = 128
HEAD_WIDTH = 16
# The two runs add up long sums in different orders, and training lets that difference grow.
TOLERANCE = 1e-4


class Block(nn.Module):
    def __init__(self, width: int, head_width: int = HEAD_WIDTH) -> None:
        super().__init__()
        self.head_width = head_width
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.q, self.k, self.v, self.merge = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def attend(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            project(x).unflatten(-1, (-1, self.head_width)).transpose(1, 2)
            for project in (self.q, self.k, self.v)
        )
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.merge(mixed.transpose(1, 2).flatten(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attend(self.attention_norm(x))
        return x + self.down(F.gelu(self.up(self.mlp_norm(x))))


class Transformer(nn.Module):
    def __init__(self, width: int = 128, depth: int = 2, head_width: int = HEAD_WIDTH) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.blocks = nn.Sequential(*(Block(width, head_width) for _ in range(depth)))
        self.norm, self.unembed = nn.RMSNorm(width), nn.Linear(width, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each next token."""
        logits = self.unembed(self.norm(self.blocks(self.embed(tokens[:, :-1]))))
        return F.cross_entropy(logits.flatten(0, 1).float(), tokens[:, 1:].flatten())


# Compiles a module, or leaves it as it is.
Compile = Callable[[Any], Any]


@dataclass(frozen=True)
class Scheme:
    """`prepare` spreads the model over the mesh, and returns what is called for a loss."""

    prepare: Callable[[Transformer, DeviceMesh, Compile], Callable[..., torch.Tensor]]
    shares_batches: bool = False


def train(scheme: Scheme, mesh: DeviceMesh, compile_model: Compile) -> torch.Tensor:
    """This rank's loss in each step."""
    torch.manual_seed(0)
    model = Transformer().to(mesh.device_type)
    forward = scheme.prepare(model, mesh, compile_model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, foreach=False)
    rank = 0 if scheme.shares_batches else mesh.get_rank()
    torch.manual_seed(1 + rank)
    losses = []
    for _ in range(STEPS):
        # Each sequence counts upwards, which gives the model something to learn. Batches may differ
        # in size from rank to rank.
        tokens = (torch.randint(VOCABULARY, (4 + rank, 1)) + torch.arange(33)) % VOCABULARY
        loss = forward(tokens.to(mesh.device_type))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def compare(scheme: Scheme, device: str, **settings: Any) -> tuple[bool, list[Any]]:
    """Whether this rank's compiled losses are eager's, and the graphs of the report."""
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    eager = train(scheme, mesh, lambda model: model)
    with fusewire.explain() as report:
        losses = train(scheme, mesh, lambda model: torch.compile(model, **settings))
    gap = ((losses - eager).abs() / eager).max().item()
    agree = gap <= TOLERANCE
    print(
        f"rank {dist.get_rank()}: the losses {'agree' if agree else 'DIFFER'}: from "
        f"{losses[0]:.4f} to {losses[-1]:.4f}, never more than {gap:.1e} from eager's"
    )
    return agree, report.to_dict()["graphs"]


def main(scheme: Scheme) -> None:
    """An argument names the mode of torch.compile."""
    if "LOCAL_RANK" not in os.environ:
        sys.exit(f"Start it with: torchrun --standalone --nproc-per-node 2 {sys.argv[0]}")
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if has_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if has_gpus else "gloo")
    mode = sys.argv[1] if len(sys.argv) > 1 else None
    agree, graphs = compare(scheme, "cuda" if has_gpus else "cpu", backend="fusewire", mode=mode)
    for graph in graphs if dist.get_rank() == 0 else ():
        sent = graph["collectives"]
        print(
            f"{graph['kind']:9} {len(graph['kernels'])} kernels, "
            f"{sum(part['cuda_graphs'] for part in graph['partitions'])} CUDA graphs, "
            f"{len(sent)} collectives for {sum(each['tensors'] for each in sent)} tensors, "
            f"{sum(each['launches_beside'] > 0 for each in sent)} of them beside other work"
        )
    dist.destroy_process_group()
    sys.exit(0 if agree else 1)
