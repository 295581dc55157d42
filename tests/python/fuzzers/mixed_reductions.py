"""Random reductions of one tensor along its rows, its columns, and the columns of each batch."""

import random

import torch

from fuzzers.contractions import operand
from harness.checking import check

ROWS = [
    lambda x, y: x - x.amax(-1, keepdim=True),
    lambda x, y: y + x.sum(-1, keepdim=True).clamp(-2, 2),
    lambda x, y: (x * y).relu() - (x - x.amin(-1, keepdim=True)).amax(-1, keepdim=True),
    lambda x, y: x.float().cumsum(-1).clamp(-2, 2).to(x.dtype) * y,
    lambda x, y: x * y,
]
COLUMNS = [
    lambda z, dims: z.float().sum(dims),
    lambda z, dims: z.float().sum(dims),
    lambda z, dims: (z.float().sum(dims) * 2 + 1).to(z.dtype),
    lambda z, dims: torch.cat([z.float().sum(dims), z.float().abs().sum(dims)], -1),
    lambda z, dims: z.amax(dims),
    lambda z, dims: z.argmax(dims[0]),
    lambda z, dims: torch.var_mean(z.double(), dims),
    lambda z, dims: (z > 1).any(dims[0]),
    lambda z, dims: z.amax(-1).double().sum(dims),
    lambda z, dims: z.float().sum(dims) + z.float().sum(tuple(range(z.dim() - 1))),
]


def check_seed(seed, engine):
    """Tells whether any kernel reduces the columns of each batch beside its rows."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    torch.compiler.reset()
    dtype = draw.choice([torch.float32, torch.float32, torch.bfloat16, torch.float64, torch.int32])
    width = draw.choice([3, 8, 40, 64, 131, 384, 1152, 5000])
    batch = draw.choice([(2,), (5,), (33,), (150,), (3, 4)])
    tokens = max(2, draw.choice([2**17, 2**19]) // width // torch.Size(batch).numel())
    tokens += draw.randrange(3)
    place = draw.choice([len(batch)] * 3 + [0])
    everything = tuple(range(len(batch) + 1))
    along_rows = draw.choice(ROWS)
    columns = [(draw.choice(COLUMNS), (place,)) for _ in range(draw.randint(1, 3))]
    columns += [(draw.choice(COLUMNS), everything)] * (draw.random() < 0.5)
    is_permuted, updates = draw.random() < 0.2, draw.random() < 0.2

    def fn(x, y, gain):
        z = along_rows(x, y * gain)
        found = [reduce(z, dims) for reduce, dims in columns]
        if updates:
            gain.copy_(z.amin(place, keepdim=True))
        return (y.copy_(z) if seed % 5 == 0 else z), found

    def arguments(batch, tokens, width):
        sizes = [[*batch[:place], length, *batch[place:], width] for length in (tokens, tokens, 1)]
        drawn = [operand(draw, size, dtype) for size in sizes]
        return tuple(x if is_permuted else x.contiguous() for x in drawn)

    is_dynamic = draw.random() < 0.25
    others = [([size + 3 for size in batch], tokens // 2 + 2, width), ([2] * len(batch), 3, 9)]
    more = [arguments(*sizes) for sizes in others if is_dynamic]
    outcome = check(engine, fn, *arguments(batch, tokens, width), more=more, dynamic=is_dynamic)
    return any("in batches" in tiling for tiling in outcome.tilings)
