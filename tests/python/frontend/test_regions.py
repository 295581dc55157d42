"""Nested compile regions, which are traced once and inlined."""

import copy
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.compiler import nested_compile_region
from torch.utils.checkpoint import checkpoint

import fusewire
from harness import engines
from harness.checking import check, param, randn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return x + self.down(F.relu(self.up(x)))


class Checkpointed(nn.Sequential):
    def forward(self, x):
        for block in self:
            x = checkpoint(block, x, use_reentrant=False)
        return x


def marked():
    return mock.patch.object(Block, "forward", nested_compile_region(Block.forward))


def launches(graphs):
    return [
        (
            sorted((kernel["tiling"], kernel["launches"]) for kernel in graph["kernels"]),
            sorted(call["operator"] for call in graph["library_calls"]),
        )
        for graph in graphs
    ]


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("stack", [nn.Sequential, Checkpointed])
def test_marked_layers_plan_the_launches_of_unmarked_ones(stack, trains):
    model = stack(*(Block(256) for _ in range(3))).bfloat16().requires_grad_(trains)
    x = randn(8, 512, 256, dtype=torch.bfloat16)
    plain = engines.plan(copy.deepcopy(model), (x,))
    torch.compiler.reset()
    with marked():
        assert launches(engines.plan(model, (x,))) == launches(plain)


def test_marked_layers_train_as_eagers_do():
    model = nn.Sequential(*(Block(8) for _ in range(3)))

    with marked():
        outcome = check("cpu", model, param(2, 5, 8), more=[(param(3, 7, 8),), (param(4, 6, 8),)])
    modules = {path.split(".")[1] for call in outcome.library_calls for path in call["modules"]}
    assert modules == {"0", "1", "2"}
    assert len({len(graph["library_calls"]) for graph in outcome.graphs}) == 2
    assert len(outcome.graphs[2]["library_calls"]) == 3 * 4  # The graph for any sizes.


def test_each_call_reads_its_own_slice(engine):
    @nested_compile_region
    def step(h, x, w):
        return (h @ w.t() + x[1:].sum(0) * torch.tensor([1.0, 2, 3, 4], device=x.device)).tanh()

    def fn(h, xs, ws):
        for x, w in zip(xs, ws, strict=True):
            h = step(h, x, w)
        return h.t()

    check(engine, fn, param(3, 4), param(4, 5, 4), param(4, 4, 4))


def test_operands_may_have_another_layout_in_each_call():
    @nested_compile_region
    def pair(a, b):
        return a[1:].sin() * b.t()[1:].cos()

    check("cpu", lambda x, y: pair(y, x) + pair(x, y) + pair(y.t(), x), param(4, 4), param(4, 4))


@pytest.mark.parametrize("form", ["plain", "nested", "checkpoint_inside", "checkpoint_outside"])
def test_a_backward_sees_the_dropout_of_its_own_call(form):
    def drop(x):
        return F.dropout(x, 0.5) * 1

    inner = {
        "nested": nested_compile_region(lambda x: drop(x)),
        "checkpoint_inside": lambda x: checkpoint(drop, x, use_reentrant=False),
    }.get(form, drop)
    region = nested_compile_region(lambda x: inner(inner(x) * 1))

    def call(x):
        is_outside = form == "checkpoint_outside"
        return checkpoint(region, x, use_reentrant=False) if is_outside else region(x)

    compiled = torch.compile(
        lambda x, y: (call(x), call(y)), backend=engines.backend("cpu"), fullgraph=True
    )
    inputs = [torch.ones(256, requires_grad=True) for _ in range(2)]
    results = compiled(*inputs)
    assert not torch.equal(*results)
    torch.testing.assert_close(torch.autograd.grad(sum(results).sum(), inputs), results)


def test_a_result_that_the_backward_reads_may_be_changed():
    region = nested_compile_region(lambda x: (x * 2).sin() + 1)

    def fn(x):
        return region(region(x)).view(-1)

    x = param(4, 4)
    results = [f(x).mul_(3) for f in (torch.compile(fn, backend=engines.backend("cpu")), fn)]
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))


def test_a_region_that_mutates_its_input(engine):
    @nested_compile_region
    def step(state, x):
        state.mul_(0.5).add_(x)
        return state.sum(1)

    with torch.no_grad():
        check(engine, lambda s, x: step(s, x) + step(s, x * 2), randn(4, 8), randn(4, 8))


def test_a_region_with_sizes_from_data_stays_a_call():
    @nested_compile_region
    def positives(x):
        return x[x > 0].sum() * x

    compiled = torch.compile(lambda x: positives(positives(x) - 1), backend=engines.backend("cpu"))
    x = randn(9)
    with (
        fusewire.explain() as report,
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
    ):
        torch.testing.assert_close(compiled(x), positives(positives(x) - 1))
    assert len(report.to_dict()["graphs"]) == 1
