"""Trains a small transformer twice from the same weights: eagerly, and compiled by Fusewire."""

import copy
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn

import fusewire

STEPS = 12
VOCABULARY = 2048
HEAD_WIDTH = 64
# The two runs add up long sums in different orders, and training lets that difference grow.
TOLERANCE = {"cpu": 1e-3, "cuda": 1e-2}


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.qkv, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (3, -1, HEAD_WIDTH))
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        q, k = (F.rms_norm(h, (HEAD_WIDTH,)).to(v.dtype) for h in (q, k))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        gate, value = self.up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * value)


class Transformer(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.norm, self.unembed = nn.RMSNorm(width), nn.Linear(width, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each next token."""
        logits = self.unembed(self.norm(self.blocks(self.embed(tokens[:, :-1]))))
        return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def train(
    model: nn.Module, forward: Callable[..., torch.Tensor], batches: torch.Tensor
) -> tuple[list[float], list[float]]:
    """The loss and the seconds of each step."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    losses, seconds = [], []
    for tokens in batches:
        start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16, enabled=tokens.is_cuda):
            loss = forward(tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    return losses, seconds


def main() -> int:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    width, depth, batch, length = (512, 6, 32, 1024) if device == "cuda" else (128, 2, 16, 128)
    print(f"Training {depth} layers of width {width} for {STEPS} steps on {device}")
    torch.manual_seed(0)
    with torch.device(device):
        model = Transformer(width, depth)
        # Each sequence counts upwards, which gives the model something to learn.
        starts = torch.randint(VOCABULARY, (STEPS, batch, 1))
        batches = (starts + torch.arange(length + 1)) % VOCABULARY
    twin = copy.deepcopy(model)

    eager_losses, eager_seconds = train(model, model, batches)
    with fusewire.explain() as report:
        losses, seconds = train(twin, torch.compile(twin, backend="fusewire"), batches)

    eager_ms, compiled_ms = (1e3 * statistics.median(s[2:]) for s in (eager_seconds, seconds))
    print(f"eager     {eager_ms:8.1f} ms a step")
    print(f"compiled  {compiled_ms:8.1f} ms a step ({eager_ms / compiled_ms:.2f}x)", end="")
    print(f", after a first step of {seconds[0]:.1f} s")
    for graph in report.to_dict()["graphs"]:
        print(
            f"{graph['kind']:9} {graph['operators']} operators became {len(graph['kernels'])} "
            f"kernels, {len(graph['library_calls'])} library calls and "
            f"{len(graph['fallbacks'])} fallbacks"
        )
    gap = max(abs(a - b) / a for a, b in zip(eager_losses, losses, strict=True))
    agree = gap <= TOLERANCE[device]
    print(
        f"The losses {'agree' if agree else 'DIFFER'}: from {losses[0]:.4f} to {losses[-1]:.4f} "
        f"compiled and to {eager_losses[-1]:.4f} eagerly, never more than {gap:.1e} apart"
    )
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
