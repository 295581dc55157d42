"""A GPU divides by 1 + exp(x) a whole vector at a time, and gets the quotients of a division."""

import pytest
import torch

from harness import engines
from harness.marks import GPU_ENGINES


@pytest.mark.parametrize("engine", GPU_ENGINES)
def test_every_range_of_numbers(engine):
    def fn(a, x):
        below = 1 + torch.exp(x)
        return a / below, 1 / below, below

    device, count = engines.device_of(engine), 1 << (26 if engine == "cuda" else 16)
    any_bits = torch.randint(-(2**31), 2**31, (count,), device=device).int().view(torch.float32)
    a = torch.cat([any_bits, torch.randn(count, device=device), any_bits.new_zeros(64) * -1])
    x = torch.randn_like(a) * torch.tensor([3, 60], device=device).repeat_interleave(32).repeat(
        len(a) // 64
    )
    x[:3] = torch.tensor([torch.inf, -torch.inf, torch.nan])
    quotient, reciprocal, below = torch.compile(fn, backend=engines.backend(engine))(a, x)
    for got, want in ((quotient, a / below), (reciprocal, 1 / below)):
        assert torch.equal(got.isnan(), want.isnan())
        assert torch.equal(*(y.nan_to_num(7, 8, 9).view(torch.int32) for y in (got, want)))
