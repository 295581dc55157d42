"""Random FP8 matmuls with scales and neighbours."""

import random

import torch

from harness.checking import check, ints
from programs.epilogues import EPILOGUES
from programs.matmul_programs import quarters

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def powers_of_two(*shape):
    return torch.exp2(ints(-3, 3, *shape or (1,)).float()).view(shape)


def check_seed(seed, engine):
    """Tells whether the kernel multiplies in FP8."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    torch.compiler.reset()
    rows, columns = draw.choice([4, 24, 136, 260]), draw.choice([16, 80, 272])
    depth = draw.choice([16, 128, 272, 1040])
    left, right = draw.choice([(E4M3, E4M3), (E4M3, E4M3), (E5M2, E4M3), (E4M3, E5M2)])
    by_rows, is_rough, quantises = draw.random() < 0.5, draw.random() < 0.5, draw.random() < 0.2
    # The library scales by rows only for e4m3 on the right, and gives only bfloat16 then.
    right = E4M3 if by_rows else right
    dtype = torch.bfloat16 if by_rows else draw.choice([torch.bfloat16, torch.half, torch.float])
    bias = quarters(columns, dtype=dtype) if dtype != torch.float and draw.random() < 0.4 else None
    epilogue = draw.choice(EPILOGUES)

    def fn(x, w, x_scale, w_scale, bias):
        x = (x * 2).to(left) if quantises else x
        return epilogue(
            torch._scaled_mm(
                x, w.T, x_scale, w_scale, bias, out_dtype=dtype, use_fast_accum=is_rough
            )
        )

    x = quarters(rows, depth, dtype=torch.bfloat16 if quantises else left)
    shapes = [(rows, 1), (1, columns)] if by_rows else [draw.choice([(), (1,), (1, 1)])] * 2
    operands = x, quarters(columns, depth, dtype=right), *(powers_of_two(*s) for s in shapes), bias
    outcome = check(engine, fn, *operands, exact=True, options={"generate_products": True})
    assert not outcome.library_calls
    return any("FP8" in tiling for tiling in outcome.tilings)
