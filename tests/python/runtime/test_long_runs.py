"""Memory stays level over very many calls on changing shapes."""

import gc
import random
import resource

import pytest
import torch

from harness import fresh_processes
from harness.marks import needs_gpu

CALLS, WARMING_CALLS = 100_000, 10_000


def small_model(x, w):
    for _ in range(3):
        x = (x @ w).tanh() + x.mean(0)
    return x


def memory_in_use(device):
    gc.collect()
    with open("/proc/self/statm") as pages:
        host = int(pages.read().split()[1]) * resource.getpagesize()
    if device == "cpu":
        return host, 0, 0
    torch.cuda.synchronize()
    return host, torch.cuda.memory_allocated(), torch.cuda.memory_reserved()


def memory_before_and_after(device, mode):
    torch.set_num_threads(1)
    compiled = torch.compile(small_model, backend="fusewire", mode=mode, dynamic=True)
    rows, w = torch.randn(600, 8, device=device), torch.randn(8, 8, device=device) / 3
    choose = random.Random(0).randrange
    for call in range(WARMING_CALLS + CALLS):
        if call == WARMING_CALLS:
            before = memory_in_use(device)
        x = rows[: choose(40, 600) if call % 2 else choose(40, 50)].clone()
        result = compiled(x, w)
        if call % 1001 == 0:
            torch.testing.assert_close(result, small_model(x, w), rtol=1e-4, atol=1e-4)
        del x, result
    return before, memory_in_use(device)


ON_GPU = [
    pytest.param("cuda", m, marks=needs_gpu, id=f"gpu-{m}") for m in ("default", "reduce-overhead")
]


@pytest.mark.parametrize(("device", "mode"), [("cpu", "default"), *ON_GPU])
def test_memory_does_not_grow(device, mode):
    before, after = fresh_processes.run(memory_before_and_after, device, mode)
    print(f"bytes of the host, allocated and reserved: {before} and then {after}")
    assert after[0] - before[0] < 1 << 20, "a leak of 10 bytes a call would show"
    assert after[1:] == before[1:]
