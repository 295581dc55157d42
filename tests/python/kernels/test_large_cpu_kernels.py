"""How CPU kernels use caches, pages and threads when their data is large."""

import functools
import mmap
from dataclasses import replace

import pytest
import torch

from harness import engines
from harness.checking import check, ints, randn

ENGINES = ["cpu", "cpu-avx2", "cpu-128"]


def assert_tiling(outcome, words):
    assert any(words in tiling for tiling in outcome.tilings), outcome.tilings


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("dtype", "width"), [(torch.float32, 4099), (torch.bfloat16, 8192)])
def test_large_results_are_streamed_out(dtype, width, engine):
    x, w = ints(-4, 5, 2100, width).to(dtype), ints(-4, 5, width).to(dtype)
    outcome = check(engine, lambda x, w: (x - x.amax(1, True)) * w, x, w, exact=True)
    assert_tiling(outcome, "prefetched")
    if engine == "cpu" and torch.get_num_threads() <= 16:
        assert_tiling(outcome, "streamed out")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_long_row_keeps_its_exponentials(engine):
    x = randn(3, 300_001) * 30
    x[1, 5], x[2, ::2] = torch.nan, -torch.inf
    assert_tiling(check(engine, lambda x: x.softmax(1), x), "kept in the cache")


def untouched(sizes, strides, dtype):
    like = torch.empty_strided(sizes, strides, dtype=dtype, device="meta")
    pages = mmap.mmap(-1, like.untyped_storage().nbytes() or 1)
    storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
    return torch.empty(0, dtype=dtype).set_(storage, 0, sizes, strides)


@pytest.mark.parametrize("width", [4096, 4099])
@pytest.mark.parametrize("allocate", [engines.poisoned, untouched])
def test_fresh_and_used_memory_take_the_same_values(allocate, width, monkeypatch):
    services = replace(engines.SERVICES["cpu"], allocate_cpu=allocate)
    monkeypatch.setitem(engines.SERVICES, "cpu", services)
    outcome = check("cpu", lambda x: (x.softmax(1), x - x.amax(1, True)), randn(1500, width))
    assert_tiling(outcome, "parked in the result")


def shares(x):
    powers = x.exp()
    return powers / powers.sum(-1, True)


def results_that_need_the_parked_value(x):
    powers = x.exp()
    total = powers.sum(-1, True)
    return total - x, powers / total, (powers * total).half()


def several_kept_values(x):
    a, b = x.exp(), x.tanh()
    return (a + b) / (a.sum(-1, True) + b.abs().amax(-1, True))


def over_two_axes(x):
    return x.transpose(0, 1).exp() / x.transpose(0, 1).exp().sum((1, 2), True)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "program", [shares, results_that_need_the_parked_value, several_kept_values, over_two_axes]
)
def test_a_costly_value_waits_in_the_result(program, dtype, dynamic):
    outcome = check("cpu", program, randn(3, 5, 1237).to(dtype), dynamic=dynamic)
    if not dynamic:
        assert_tiling(outcome, "parked in the result")


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x.copy_(shares(x) + x),
        lambda x: shares(x).bfloat16(),
        lambda x: torch.cat([shares(x), x], 1),
    ],
    ids=["it overwrites an operand", "it is too narrow", "it has gaps"],
)
def test_nothing_waits_in_a_result_that_has_no_room(program):
    outcome = check("cpu", program, randn(5, 1237))
    assert not any("parked" in tiling for tiling in outcome.tilings), outcome.tilings


@pytest.mark.parametrize("threads", [2, 3, 7, 40])
def test_threads_take_every_item_once(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        check("cpu", lambda x: x.add_(1), ints(0, 9, 1021, 1031).float(), exact=True)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("engine", ENGINES)
def test_chains_of_accumulators_find_the_first_of_equals(engine):
    x = ints(0, 3, 5, 1237).float()
    x[0, 700] = x[0, 901] = torch.nan
    check(engine, lambda x: (x.argmax(1), x.argmin(1), x.sum(1)), x, exact=True)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_kept_value_that_only_a_short_reduction_reads(threads, request):
    def fn(x):
        x.add_(1)
        rows = x.log_softmax(1) * 0.1
        return rows, rows.view(-1).softmax(0), rows.mT.softmax(0)

    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    compiled = torch.compile(fn, backend="fusewire")
    x = torch.randn(5, 33, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(compiled(x * 1), fn(x * 1))
