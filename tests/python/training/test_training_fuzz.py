"""Random networks in float64, so that whatever the partition keeps or recomputes must be right."""

import random

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from harness.checking import check, param

ROWS, WIDTH = 48, 64

# Each maps the last value, an earlier one, a matrix and a vector to a value of the same shape.
STEPS = [
    lambda x, y, w, b: x @ w / 8,
    lambda x, y, w, b: F.linear(x / 8, w, b),
    lambda x, y, w, b: x.relu(),
    lambda x, y, w, b: F.gelu(x + b),
    lambda x, y, w, b: x + y,
    lambda x, y, w, b: x * y.sigmoid(),
    lambda x, y, w, b: x * b[0],
    lambda x, y, w, b: torch.where(y > 0.1, x, b),
    lambda x, y, w, b: F.layer_norm(x, (WIDTH,), b, w[0]),
    lambda x, y, w, b: F.rms_norm(x.view(-1, 4, 16), (16,), b[:16]).view_as(x),
    lambda x, y, w, b: F.group_norm(x.view(-1, 8, 8), 2, b[:8]).view_as(x),
    lambda x, y, w, b: F.batch_norm(x, None, None, b, training=True),
    lambda x, y, w, b: x.softmax(1) * 8,
    lambda x, y, w, b: x.log_softmax(0),
    lambda x, y, w, b: x - y.logsumexp(1, keepdim=True),
    lambda x, y, w, b: x / (1 + y.abs().sum(1, keepdim=True) / WIDTH),
    lambda x, y, w, b: torch.cat([x[:, 32:].tanh(), y[:, :32]], 1),
    lambda x, y, w, b: x.t().contiguous().sin().t().contiguous(),
    lambda x, y, w, b: F.max_pool2d((x + w[:ROWS] * 1e-3)[None], 3, 1, 1)[0],
    lambda x, y, w, b: x.cumsum(1) / 8,
]


def network(chooser):
    def block(picks):
        def run(x, y, w, b):
            for step in picks:
                x = step(x, y, w, b)
            return x

        return run

    blocks = [
        (block(chooser.choices(STEPS, k=3)), chooser.randint(0, depth), chooser.random() < 0.2)
        for depth in range(4)
    ]
    shown = chooser.randint(1, len(blocks))

    def fn(x, w, b):
        values = [x]
        for run, earlier, is_checkpointed in blocks:
            given = values[-1], values[earlier], w, b
            values.append(
                checkpoint(run, *given, use_reentrant=False) if is_checkpointed else run(*given)
            )
        # The inputs are added so that no result or gradient cancels to nothing.
        return values[-1] + x, values[shown].sum(0) + w.sum(0) + b

    return fn


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--networks")))


def test_gradients_match_eager(seed):
    chooser = random.Random(seed)
    engine = (
        "cuda" if torch.cuda.is_available() else ("cpu", "hosted-cuda", "interpreter")[seed % 3]
    )
    args = (
        param(*shape, dtype=torch.float64) for shape in ((ROWS, WIDTH), (WIDTH, WIDTH), (WIDTH,))
    )
    with torch._functorch.config.patch(
        activation_memory_budget=chooser.choice([1.0, 1.0, 0.6, 0.0])
    ):
        check(engine, network(chooser), *args, dynamic=seed % 7 == 6)
