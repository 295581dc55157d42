"""CUDA graphs over large tensors work in the allocator's ordinary memory."""

import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from fusewire._runtime import other_threads
from harness import engines
from harness.hosted_graphs import Graphs, allocator, borrowing_everything
from harness.marks import GPU_ENGINES, needs_gpu

OFF = {"cuda_graphs": False}


@pytest.fixture(params=GPU_ENGINES)
def graphs(request):
    gc.collect()  # A pool that is left from another test would not count captures.
    with borrowing_everything(request.param) as borrowing:
        yield borrowing


class Blocks(nn.Module):
    def __init__(self, width, layers):
        super().__init__()
        self.ups = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(layers))
        self.downs = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(layers))

    def forward(self, x):
        for up, down in zip(self.ups, self.downs, strict=True):
            x = x + down(F.gelu(up(F.layer_norm(x, x.shape[-1:]))))
        return x


def one_step(fn, x):
    (loss := fn(x).sin().mean()).backward()
    return loss.detach()


def accumulating(fn, x):
    return sum(one_step(fn, x * scale) for scale in (1, 2, 3))


def two_forwards(fn, x):
    first, second = fn(x), fn(x + 1)
    (first * second).mean().backward()
    return first.detach().cpu().clone()


def keeping_results(fn, x):
    (result := fn(x)).sin().mean().backward()
    return result.detach()


def trained(graphs, model, batches, step, options):
    model = copy.deepcopy(model)
    compiled = graphs.compile(lambda x: model(x), options=options)
    optimizer, x, seen = torch.optim.SGD(model.parameters(), 0.1), batches[0].clone(), []
    for batch in batches:
        seen.append(step(compiled, x.copy_(batch)))
        optimizer.step()
        optimizer.zero_grad()
    return seen, list(model.parameters())


@pytest.mark.parametrize("step", [one_step, accumulating, two_forwards, keeping_results])
def test_training_gives_the_bits_of_plain_launches(graphs, step):
    model, batches = Blocks(16, 6).to(graphs.device), graphs.randn(7, 8, 16)
    want = trained(Graphs(graphs.engine), model, batches, step, OFF)
    assert_close(trained(graphs, model, batches, step, {}), want, rtol=0, atol=0)
    assert graphs.failures == 0
    assert graphs.captures > 0 or step is keeping_results  # Its addresses may never come again.


def test_a_replay_allocates_only_what_it_borrows(graphs):
    model, x = Blocks(16, 12).to(graphs.device).requires_grad_(False), graphs.randn(8, 16)
    compiled = graphs.compile(model, mode="reduce-overhead")
    for _ in range(4):
        compiled(x)
    with graphs.allocating_at_most(5):
        assert_close(compiled(x.neg_()), model(x), rtol=1e-3, atol=1e-3)


def test_borrowing_keeps_the_peak():
    def peak(graphs, options):
        # A library's results pass through the allocator only in a graph.
        def fn(x):
            for _ in range(24):
                x = x.flip(0).cumsum(0).sin().cumsum(1).tanh()
            return x

        gc.collect()
        compiled, x = graphs.compile(fn, options=options), torch.randn(16, 64, requires_grad=True)
        allocator.peak = 0
        for _ in range(5):
            torch.autograd.grad(compiled(x).sum(), x)
        return allocator.peak

    with borrowing_everything("hosted-cuda") as graphs:
        assert peak(graphs, OFF) * 1.05 >= peak(graphs, {})
        assert graphs.captures > 1


def test_looking_at_other_threads_holds_no_tensor():
    def caller():
        tensor = torch.ones(1)
        other_threads.could_disturb()
        return weakref.ref(tensor)

    gc.disable()
    try:
        assert caller()() is None
    finally:
        gc.enable()


def test_a_model_with_large_activations_is_replayed():
    model = Blocks(512, 12).bfloat16()
    for graph in engines.plan(model, (torch.empty(8192, 512, dtype=torch.bfloat16),)):
        (partition,) = graph["partitions"]
        assert 1 <= partition["cuda_graphs"] <= 5


@needs_gpu
@pytest.mark.parametrize("step", [one_step, accumulating, two_forwards, keeping_results])
def test_large_activations_on_a_gpu(step):
    gc.collect()
    graphs, model = Graphs("cuda"), Blocks(512, 12).to("cuda", torch.bfloat16)
    batches, results, peaks = graphs.randn(8, 8192, 512).bfloat16(), [], []
    for options in (OFF, {}):
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        results.append(trained(graphs, model, batches, step, options))
        peaks.append(torch.cuda.max_memory_allocated() - held)
    assert_close(*results, rtol=0, atol=0)
    assert graphs.failures == 0
    assert graphs.captures > 0 or step is keeping_results
    # The libraries' workspaces for the stream of the capture take 66 MiB.
    assert peaks[1] <= 1.04 * peaks[0] + (120 << 20)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_matmuls_write_into_borrowed_memory_whatever_autograd_records(graphs, mode):
    model, x = Blocks(16, 6).to(graphs.device), graphs.randn(8, 16)
    compiled = graphs.compile(lambda x: model(x).detach())
    with mode():
        for _ in range(5):
            assert_close(compiled(x), model(x), rtol=1e-3, atol=1e-3)
    assert graphs.captures > 0
