"""Python's integers have no limit, and the compiler's have 64 bits."""

import pytest
import torch

from harness.checking import check, randn

PROGRAMS = {
    "power": lambda x, n: x * min(2**n, 1000),
    "remainder_of_a_power": lambda x, n: x + 3**n % 1009,
    "congruential": lambda x, n: x + (n * 6364136223846793005 + 1442695040888963407) % 1000,
    "quotient": lambda x, n: x + n**11 // n**10,
    "cube_of_a_remainder": lambda x, n: x + (n**12 + 1) % 7,
    "reciprocal": lambda x, n: x * (10**18 / (n**11 - n)),
    "comparison": lambda x, n: x + max(n**11, 5) % 1000,
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("numbers", [(3, 5, 70, 4), (70, 3)], ids=["small first", "large first"])
def test_intermediate_results(name, numbers):
    first, *more = [(randn(4), n) for n in numbers]
    check("interpreter", PROGRAMS[name], *first, more=more, dynamic=True)


def test_an_input():
    first, *more = [(randn(4), seed) for seed in (5, 2**70 + 3, 9, 2**63 - 1, -(2**64))]
    check("interpreter", lambda x, seed: x + seed % 1000, *first, more=more, dynamic=True)


def test_the_largest_that_fits_stays_an_integer():
    first, *more = [(torch.arange(4), seed) for seed in (5, 2**63 - 9, 2**62 + 1)]
    check("interpreter", lambda x, seed: x + seed, *first, more=more, dynamic=True)


def test_a_result_and_a_saved_number():
    def fn(x):
        n = x.shape[0] ** 9
        return x.sin() * (n % 1013), n

    compiled = torch.compile(fn, backend="fusewire", dynamic=True)
    for length in (3, 1000):
        x = torch.randn(length, requires_grad=True)
        (got, number), (want, exact) = compiled(x), fn(x)
        assert number == exact
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (got, want)))


@torch._dynamo.config.patch(capture_scalar_outputs=True)
def test_numbers_from_data():
    def fn(x, key):
        mixed = key.item() * 31 + 7
        return x + mixed % 1000, mixed

    compiled = torch.compile(fn, backend="fusewire", fullgraph=True)
    for key in (5, 2**62 + 12345):
        args = torch.arange(4), torch.tensor(key)
        (got, number), (want, exact) = compiled(*args), fn(*args)
        assert (got.tolist(), number) == (want.tolist(), exact)


def test_products_of_sizes_need_no_second_graph():
    first, *more = [(randn(*shape),) for shape in ((3, 4, 5), (7, 2, 9))]
    outcome = check("cpu", lambda x: x.flatten() / x.numel(), *first, more=more, dynamic=True)
    assert len(outcome.graphs) == 1
