"""Jagged nested tensors, which tracing takes apart into values, offsets and a ragged size."""

import pytest
import torch
import torch.nn.functional as F

from harness import engines
from harness.checking import assert_same, randn

PROGRAMS = {
    "pointwise": lambda x, w: x.sin() * w[0],
    "block": lambda x, w: x + F.linear(F.layer_norm(F.gelu(F.linear(x, w)), (16,)), w, w[0]),
    # PyTorch has no backward for a jagged sum or mean.
    "pooling": lambda x, w: (x.detach().sum(1) + x.detach().mean(1)) * (x * w[0]).values().sum(0),
    "rows": lambda x, w: (x @ w).softmax(-1) * x,
    "padding": lambda x, w: torch.nested.to_padded_tensor(x * 2, 0.0, (x.shape[0], 9, 16)) @ w,
    "built_inside": lambda x, w: torch.nested.nested_tensor_from_jagged(
        x.values() @ w, x.offsets()
    ).relu(),
}


def observe(fn, values, offsets, weight, trains):
    values, weight = (t.clone().requires_grad_(trains) for t in (values, weight))
    result = fn(torch.nested.nested_tensor_from_jagged(values, offsets, None, 1, 1, 9), weight)
    parts = [result.values(), result.offsets()] if result.is_nested else [result]
    gradients = torch.autograd.grad(parts[0].cos().sum(), (values, weight)) if trains else ()
    return [*parts, *gradients]


@pytest.mark.parametrize("trains", [False, True])
def test_jagged_batches(trains, engine):
    device = engines.device_of(engine)
    weight = randn(16, 16).to(device) / 4
    for fn in PROGRAMS.values():
        compiled = torch.compile(fn, backend=engines.backend(engine), fullgraph=True)
        for ends in ([0, 3, 8, 17], [0, 2, 9, 10, 14]):
            batch = randn(ends[-1], 16).to(device), torch.tensor(ends, device=device), weight
            assert_same(observe(compiled, *batch, trains), observe(fn, *batch, trains), exact=False)
