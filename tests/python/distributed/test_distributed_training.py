"""The scripts in examples/distributed, on real processes."""

import importlib
import os
import signal
from concurrent.futures.process import BrokenProcessPool

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as fc
from torch.distributed.fsdp import fully_shard

import ranks
from harness.marks import needs_gpu
from harness.rank_processes import on_ranks, started

OUTSIDE_THE_GRAPH = ["ddp", "fsdp"]
SCRIPTS = [*OUTSIDE_THE_GRAPH, "tensor_parallel", "sharded_in_graph", "collectives"]


def train_with(script, device="cpu", mode=None, options=None):
    scheme = importlib.import_module(script).SCHEME
    return ranks.compare(scheme, device, backend="fusewire", mode=mode, options=options)


def sent_by(graphs):
    return [sent for graph in graphs for sent in graph["collectives"]]


@pytest.mark.parametrize(
    ("script", "size"),
    [(script, 2) for script in SCRIPTS]
    + [pytest.param(script, 4, marks=pytest.mark.long) for script in SCRIPTS[:3]],
)
def test_training_gives_eagers_losses(script, size):
    results = on_ranks(size, train_with, script, "cpu", None, {"bucket_collectives": True})
    assert all(agree for agree, _ in results)
    orders = [[(s["kind"], s["tensors"], s["bytes"]) for s in sent_by(g)] for _, g in results]
    assert orders == [orders[0]] * size
    graphs = results[0][1]
    assert all(graph["kernels"] and not graph["fallbacks"] for graph in graphs)
    if script == "ddp":
        assert len(graphs) > 2
    sent = sent_by(graphs)
    assert bool(sent) != (script in OUTSIDE_THE_GRAPH)
    if script == "tensor_parallel":
        assert any(each["launches_beside"] and each["hidden_seconds"] for each in sent)
    if script not in OUTSIDE_THE_GRAPH:
        assert any(each["tensors"] > 1 for each in sent)


def shard_then_compile(model, mesh, compile_model):
    for block in model.blocks:
        fully_shard(block, mesh=mesh)
    return compile_model(fully_shard(model, mesh=mesh))


def train_whole_sharded_model():
    return ranks.compare(ranks.Scheme(shard_then_compile), "cpu", backend="fusewire")


def test_compiling_around_fsdp():
    assert all(agree and graphs for agree, graphs in on_ranks(2, train_whole_sharded_model))


@needs_gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@pytest.mark.parametrize("script", SCRIPTS)
def test_one_rank_on_a_gpu(script, mode):
    ((agree, graphs),) = on_ranks(1, train_with, script, "cuda", mode, device="cuda")
    assert agree
    assert any(part["cuda_graphs"] for graph in graphs for part in graph["partitions"])


def until_a_rank_dies():
    def step(x):
        first = fc.all_reduce(x.sin(), "sum", dist.group.WORLD)
        second = fc.all_gather_tensor(x.cos(), 0, dist.group.WORLD)
        return first + x.exp(), second * 2

    compiled, x = torch.compile(step, backend="fusewire"), torch.ones(1 << 18)
    compiled(x)
    dist.barrier()
    if dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(RuntimeError) as raised:
        compiled(x)
    return type(raised.value).__module__, str(raised.value)


def test_a_rank_that_dies_gives_the_others_pytorchs_error():
    with started(3, until_a_rank_dies) as (first, dying, last):
        assert isinstance(dying.exception(200), BrokenProcessPool)
        # Well before the group's own timeout.
        for module, message in (first.result(60), last.result(60)):
            assert "fusewire" not in module
            assert "gloo" in message.lower()
