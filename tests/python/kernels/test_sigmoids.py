"""An epilogue divides by 1 + exp(x) a vector at a time, and gets the quotients of a division."""

import pytest
import torch

import fusewire
from harness import engines
from harness.marks import GPU_ENGINES


@pytest.mark.parametrize("engine", GPU_ENGINES)
def test_every_range_of_numbers(engine):
    def fn(a, x, zeros):
        below = 1 + torch.exp(x + zeros @ zeros.T)
        return a / below, 1 / below, below

    side = 4096 if engine == "cuda" else 256
    with torch.device(engines.device_of(engine)):
        a, x = torch.randn(2, side, side)
        a[::2] = torch.randint(-(2**31), 2**31, (side // 2, side)).int().view(torch.float32)
        a[1] *= 0
        x[::3] *= 60
        x[3, :3] = torch.tensor([torch.inf, -torch.inf, torch.nan])
        zeros = torch.zeros(side, 64, dtype=torch.bfloat16)
    options = {"generate_products": True}
    with fusewire.explain() as report:
        compiled = torch.compile(fn, backend=engines.backend(engine), options=options)
        quotient, reciprocal, below = compiled(a, x, zeros)
    assert "divide_by_large" in report.to_dict()["graphs"][0]["kernels"][0]["code"]
    for got, want in ((quotient, a / below), (reciprocal, 1 / below)):
        assert torch.equal(*(y.nan_to_num(7, 8, 9).view(torch.int32) for y in (got, want)))
