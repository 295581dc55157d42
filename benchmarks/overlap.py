"""A training step over gloo with and without overlap, on a link as slow as the step's own work.

    python overlap.py --at-least 1.3

The kernel paces each rank's own sockets, so this needs Linux and no privileges.
"""

import argparse
import contextlib
import os
import socket
import statistics
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as collectives

import timing

RANKS = 2
LAYERS, WIDTH, ROWS = 8, 512, 2048
SO_MAX_PACING_RATE = 47
ROUNDS = 9

Tensors = list[torch.Tensor]


def pace_sockets(bytes_per_second: float) -> None:
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # The listing's own descriptor is gone.
            if not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                continue
            with socket.socket(fileno=os.dup(int(name))) as twin:
                rate = min(int(bytes_per_second), 2**31 - 1)
                twin.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, rate)


def everyone() -> Any:
    return dist.group.WORLD


def gathered(shard: torch.Tensor) -> torch.Tensor:
    return collectives.wait_tensor(collectives.all_gather_tensor(shard, 0, everyone()))


def loss_of(x: torch.Tensor, weights: Tensors) -> torch.Tensor:
    for weight in weights:
        x = (x @ weight).tanh()
    return x.square().mean()


def sharded_loss(x: torch.Tensor, shards: Tensors) -> torch.Tensor:
    """Its backward reduce-scatters each gradient."""
    for shard in shards:
        x = (x @ gathered(shard)).tanh()
    return x.square().mean()


def training_step(loss: Callable[..., Any], x: torch.Tensor, leaves: Tensors) -> Callable[[], Any]:
    return lambda: torch.autograd.grad(loss(x, leaves), leaves)


def seconds_of(*steps: Callable[[], Any], rounds: int = ROUNDS) -> list[float]:
    """The steps take turns. Each gets its median, of the slower rank."""

    def together(step: timing.Call) -> float:
        dist.barrier()
        return timing.seconds(step)

    taken = timing.in_turns(dict(enumerate(steps)), together, rounds)
    medians = torch.tensor(list(map(statistics.median, taken.values())))
    dist.all_reduce(medians, dist.ReduceOp.MAX)
    return medians.tolist()


def compare(rank: int, folder: str, at_least: float) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=RANKS, rank=rank)
    x = torch.randn(ROWS, WIDTH)
    weights = [(torch.randn(WIDTH, WIDTH) / WIDTH**0.5).requires_grad_() for _ in range(LAYERS)]
    shards = [weight.detach().chunk(RANKS)[rank].clone().requires_grad_() for weight in weights]
    compute = training_step(torch.compile(loss_of, backend="fusewire"), x, weights)

    def communicate() -> None:
        for shard in shards:
            whole = gathered(shard.detach())
            part = collectives.reduce_scatter_tensor(whole, "sum", 0, everyone())
            collectives.wait_tensor(part)

    compute()
    rate = 4 * LAYERS * WIDTH**2 / seconds_of(compute, rounds=3)[0]
    for _ in range(3):
        pace_sockets(rate)
        work, sending = seconds_of(compute, communicate, rounds=5)
        rate *= sending / work
    pace_sockets(rate)

    both: list[dict[str, Any]] = [{"overlap": False}, {"link": (rate / 1e9, 100)}]
    steps = [
        training_step(torch.compile(sharded_loss, backend="fusewire", options=options), x, shards)
        for options in both
    ]
    torch.testing.assert_close(*(step() for step in steps), rtol=0, atol=0)
    work, sending, plain, overlapped = seconds_of(compute, communicate, *steps)
    dist.destroy_process_group()
    if rank == 0:
        print(f"alone: compute {1e3 * work:.0f} ms, communication {1e3 * sending:.0f} ms", end="")
        print(f" at {rate / 1e6:.0f} MB/s")
        print(f"a step: {1e3 * plain:.0f} ms without overlap, {1e3 * overlapped:.0f} ms with it")
        print(f"{plain / overlapped:.2f} times as fast")
        sys.exit(0 if plain / overlapped >= at_least else 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-least", type=float, default=0, help="fail below this ratio")
    at_least = parser.parse_args().at_least
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        try:
            torch.multiprocessing.spawn(compare, (folder, at_least), RANKS)  # type: ignore[attr-defined]
        except torch.multiprocessing.ProcessExitedException:  # type: ignore[attr-defined]
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
