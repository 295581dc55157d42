"""Random grouped matmuls with neighbours, and with empty and uneven groups."""

import random

import torch

from harness.checking import check, ints
from programs.epilogues import EPILOGUES
from programs.matmul_programs import quarters

# Each keeps the sums exact, so that the order of terms does not show.
PROLOGUES = [
    lambda x, order: x,
    lambda x, order: x,
    lambda x, order: x[order],
    lambda x, order: (x * 2).clamp(-1, 1),
]


def ends_of(draw, groups, total, step=1):
    """The last group ends at `total`."""
    likely = [0, total // step, *(draw.randint(0, total // step) for _ in range(groups))]
    cuts = sorted(step * draw.choice(likely) for _ in range(groups - 1))
    return torch.tensor([*cuts, total], dtype=torch.int32)


def check_seed(seed, engine):
    """Tells whether the matmul was generated."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    torch.compiler.reset()
    groups = draw.choice([1, 2, 5, 31, 32, 70])
    rows, columns = draw.choice([8, 24, 136, 392]), draw.choice([16, 80, 272])
    depth = draw.choice([8, 72, 200])
    prologue, epilogue = draw.choice(PROLOGUES), draw.choice(EPILOGUES)
    divides_rows, computes_ends = draw.random() < 0.6, draw.random() < 0.3
    turns_left, turns_right = draw.random() < 0.15, draw.random() < 0.5
    if not divides_rows:
        groups, turns_right = min(groups, 5), turns_left

    def fn(x, w, order, ends):
        x = prologue(x, order)
        x = x.mT.contiguous().mT if turns_left else x
        ends = ends.cumsum(0).int() if computes_ends else ends
        return epilogue(torch._grouped_mm(x if divides_rows else x.mT, w, ends))

    def operands():
        shape = (groups, depth, columns) if divides_rows else (rows, columns)
        w = quarters(*shape).mT.contiguous().mT if turns_right else quarters(*shape)
        # PyTorch wants groups aligned along a contiguous side.
        ends = ends_of(draw, groups, rows, 8 if turns_left else 1)
        ends = ends.diff(prepend=ends.new_zeros(1)) if computes_ends else ends
        return quarters(rows, depth), w, ints(0, rows, rows), ends

    options = {"generate_products": True}
    outcome = check(engine, fn, *operands(), more=[operands()], exact=True, options=options)
    return not outcome.library_calls
