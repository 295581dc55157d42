"""Runs a function on every rank of a group of real processes, over loopback."""

import contextlib
import os
import tempfile
from concurrent.futures import FIRST_EXCEPTION, wait
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from harness import fresh_processes

PATIENCE = timedelta(seconds=240)


def as_rank(rank, ranks, folder, device, function, args):
    torch.set_num_threads(1)
    dist.init_process_group(
        "nccl" if device == "cuda" else "gloo",
        f"file://{folder}/store",
        PATIENCE,
        world_size=ranks,
        rank=rank,
    )
    try:
        return function(*args)
    finally:
        dist.destroy_process_group()


@contextlib.contextmanager
def started(ranks, function, *args, device="cpu", **environment):
    """A future for each rank. They share one cache."""
    cache = {"FUSEWIRE_CACHE_DIR": os.environ["FUSEWIRE_CACHE_DIR"], "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        yield [
            fresh_processes.start(
                as_rank, rank, ranks, folder, device, function, args, **cache | environment
            )
            for rank in range(ranks)
        ]


def on_ranks(ranks, function, *args, **settings):
    with started(ranks, function, *args, **settings) as futures:
        done, _ = wait(futures, 2 * PATIENCE.seconds, FIRST_EXCEPTION)
        for future in done:  # The first to fail knows why.
            future.result()
        return [future.result(0) for future in futures]


@contextlib.contextmanager
def pretended_group(ranks):
    """A group whose collectives do nothing, which is enough to compile them."""
    dist.init_process_group("fake", rank=0, world_size=ranks, store=FakeStore())
    try:
        yield dist.group.WORLD
    finally:
        dist.destroy_process_group()
