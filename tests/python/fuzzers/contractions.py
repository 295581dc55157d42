"""Random broadcasts of two operands, reduced along an axis that both have."""

import random

import torch

from harness.checking import check, ints

TERMS = [
    lambda a, b: a * b,
    lambda a, b: a + b,
    lambda a, b: (a - b).abs(),
    lambda a, b: (a - b).square(),
    lambda a, b: torch.where(a > b, a, -b),
    lambda a, b: (a * 2).clamp(-1, 1) * (b + 1),
    lambda a, b: (a == b).to(a.dtype),
]
REDUCTIONS = [
    lambda z, k: z.sum(k),
    lambda z, k: z.sum(k),
    lambda z, k: z.sum(k).relu() + 1,
    lambda z, k: z.sum(k).flip(-1).mT.contiguous(),
    lambda z, k: z.detach().amin(k),
    lambda z, k: tuple(z.detach().max(k)),
    lambda z, k: (z.sum(k), z.detach().argmin(k)),
    lambda z, k: z.detach().double().var(k),
    lambda z, k: (z > 1).any(k),
]


def operand(draw, sizes, dtype):
    """Its sums are exact, and its dimensions lie in any order."""
    order = draw.sample(range(len(sizes)), len(sizes))
    values = ints(-4, 5, *(sizes[dim] for dim in order)).to(dtype)
    values = values / 4 if dtype.is_floating_point else values
    return values.permute([order.index(dim) for dim in range(len(sizes))])


def check_seed(seed, engine):
    """Tells whether any kernel has register tiles."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    torch.compiler.reset()
    dtype = draw.choice([torch.float32] * 3 + [torch.float64, torch.bfloat16, torch.int32])
    term, reduce = draw.choice(TERMS), draw.choice(REDUCTIONS)
    m, n, k = (draw.choice([9, 31, 48, 64, 67, 100]) for _ in range(3))
    batch = -(-(2**18) // (m * n * k))
    order = draw.sample(range(4), 4)
    trains, updates = dtype in (torch.float32, torch.float64) and draw.random() < 0.3, seed % 7 == 0

    def fn(a, b, total):
        z = term(a[:, :, None].permute(order), b[:, None].permute(order))
        if updates:
            return total.add_(z.detach().sum(order.index(3)).view_as(total))
        return reduce(z, order.index(3))

    def arguments(m):
        a, b = (operand(draw, (batch, rows, k), dtype).requires_grad_(trains) for rows in (m, n))
        kept = [(batch, m, n)[dim] for dim in order if dim != 3]
        return a, b, torch.ones(kept, dtype=dtype)

    is_dynamic = draw.random() < 0.2
    more = [arguments(m + 3), arguments(3)] * is_dynamic
    outcome = check(engine, fn, *arguments(m), more=more, dynamic=is_dynamic)
    return any("register tiles" in tiling for tiling in outcome.tilings)
