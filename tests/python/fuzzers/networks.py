"""Random networks of matmuls, of which some are generated and some stay calls."""

import random

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from harness.checking import check, ints

PLAINLY = {"use_reentrant": False}


def along_rows(x, other):
    """The three taps of a depthwise convolution of `x`."""
    return torch.stack([other[0].sign(), x[-1].sign(), -other[-1].sign()], 1)[:, None]


# Each takes an input and gives a new tensor. `linear` multiplies by a fresh weight, and `other`
# is an earlier tensor of the input's shape.
LAYERS = [
    lambda x, linear, other: linear(x),
    lambda x, linear, other: linear(x, has_bias=True),
    lambda x, linear, other: linear(x) + linear(other),
    lambda x, linear, other: linear(x, has_bias=True) + linear(other, has_bias=True),
    lambda x, linear, other: linear(x) + linear(x) - linear(other),
    lambda x, linear, other: linear(x).relu() * linear(x).detach().sign(),
    lambda x, linear, other: linear(x.relu()),
    lambda x, linear, other: linear(torch.where(other > 0, x, -x)),
    lambda x, linear, other: linear(torch.cat([x[:, 8:], other[:, :8]], 1)),
    lambda x, linear, other: linear(x) + x.amax(1, keepdim=True).detach(),
    lambda x, linear, other: linear(x) - other[:, :1],
    lambda x, linear, other: linear(x.float()).to(x.dtype),
    lambda x, linear, other: (linear(x.float()) + linear(other.float())).to(x.dtype),
    lambda x, linear, other: F.pad(linear(x)[:, :16].relu(), (0, x.shape[1] - 16)),
    lambda x, linear, other: linear(x).cummax(1)[0].detach(),
    lambda x, linear, other: linear(x)[other[:, 0].long() % len(x)],
    lambda x, linear, other: (y := linear(x)) - y.gather(1, other[:, :1].long().abs() % 8),
    lambda x, linear, other: linear(x) + (x.mT @ other.detach().sign()).sum(0).sign()[:1],
    lambda x, linear, other: linear((x @ other.mT).sign().triu().tril(1) @ x),
    lambda x, linear, other: linear(x).add_(1).clamp_(-2, 2),
    lambda x, linear, other: checkpoint(lambda x: x.relu() - x.flip(1), linear(x), **PLAINLY),
    lambda x, linear, other: F.conv1d(x.mT, along_rows(x, other), padding=1, groups=x.shape[1]).mT,
    lambda x, linear, other: linear(F.max_pool1d(x, 3, 1, 1).detach() - x),
    lambda x, linear, other: x + other,
    lambda x, linear, other: x.flip(0).relu(),
]


def sparse(draw, rows, columns):
    """Its rows and columns have few entries, so that sums stay exact in every type."""
    weight = ints(-1, 2, rows, columns) * (torch.rand(rows, columns) < 1.5 / max(rows, columns))
    return weight.mT.contiguous().mT if draw.random() < 0.3 else weight


def check_seed(seed, engine):
    """Tells whether it had both a generated matmul and one of the library's."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    torch.compiler.reset()
    dtype = draw.choice([torch.float32, torch.float32, torch.bfloat16, torch.float16])
    rows, widths = draw.choice([1, 2, 4, 8, 17, 48]), draw.choices([24, 65, 128, 256, 520], k=2)
    trains = draw.random() < 0.6
    steps = [(draw.choice(LAYERS), draw.choice(widths), draw.random()) for _ in range(4)]
    kept = draw.sample(range(1, 5), draw.choice([0, 1]))

    def network(x, take):
        made = [x]
        for layer, width, share in steps:
            x = made[-1]
            alike = [t for t in made if t.shape == x.shape]
            earlier = alike[int(share * len(alike))]

            def linear(x, has_bias=False, width=width):
                weight = take(width, x.shape[1], x.dtype)
                return F.linear(x, weight, weight[:, 0] if has_bias else None)

            made.append(layer(x, linear, earlier))
        return made[-1], *(made[index] * 2 for index in kept)

    weights = []

    def new_weight(rows, columns, dtype):
        weights.append(sparse(draw, rows, columns).to(dtype).requires_grad_(trains))
        return weights[-1]

    x = ints(-2, 3, rows, widths[0]).to(dtype).requires_grad_(trains)
    network(x, new_weight)

    def fn(x, *weights):
        left = list(weights)
        return network(x, lambda *_: left.pop(0))

    options = draw.choice([{}, {}, {"generate_products": True}])
    options |= draw.choice([{}, {}, {"chunk_mib": rows * min(widths) / 2**20}])
    more = []
    if rows > 4 and draw.random() < 0.25:
        torch._dynamo.maybe_mark_dynamic(x, 0)
        more.append((x.detach()[3:].clone().requires_grad_(trains), *weights))
    budget = draw.choice([1.0, 1.0, 0.0])
    with torch._functorch.config.patch(activation_memory_budget=budget):
        outcome = check(engine, fn, x, *weights, more=more, tangent=1, options=options)
    is_generated = any("mm" in kernel["name"] for kernel in outcome.kernels)
    return is_generated and bool(outcome.library_calls)
