"""Large temporaries that are computed in chunks, to lower the peak of memory."""

import pytest
import torch
import torch.nn.functional as F

import fusewire
from fusewire import _core
from fuzzers import chunks
from harness import engines
from harness.checking import check, ints, param, randn
from harness.planning import schedule

MIB = 1 << 20
SMALL_CHUNKS = {"chunk_mib": 0.1}


def no_budget():
    return torch._functorch.config.patch(activation_memory_budget=0.0)


def loss(x, w, y):
    return F.cross_entropy(F.linear(x, w).float(), y)


def smoothed_loss(x, w, y):
    return F.cross_entropy(F.linear(x, w).float(), y, label_smoothing=0.1)


def capped_log_probabilities(x, w, y):
    logits = 30 * torch.tanh(F.linear(x, w).float() / 30)
    return logits.log_softmax(-1).gather(-1, y[:, None])


def mlp(x, up, down):
    return x + F.gelu(x @ up) @ down


def head(rows, width, vocabulary, trains):
    x, w = (
        torch.empty(size, width, dtype=torch.bfloat16, requires_grad=trains)
        for size in (rows, vocabulary)
    )
    return x, w, torch.zeros(rows, dtype=torch.int64)


@pytest.mark.parametrize("fn", [loss, smoothed_loss, capped_log_probabilities])
def test_a_head_trains_without_its_logits(fn, engine):
    arguments = param(40, 8), param(8300, 8), ints(0, 8300, 40)
    with no_budget():
        outcome = check(engine, fn, *arguments, options={"chunk_mib": 0.4})
    backward = outcome.graphs[1]
    assert backward["peak_bytes"] - backward["output_bytes"] < 40 * 8300 * 4


@pytest.mark.parametrize("fn", [loss, smoothed_loss, capped_log_probabilities])
def test_a_large_head_needs_little_beside_its_gradients(fn):
    arguments = head(8192, 2048, 128256, trains=True)
    with no_budget():
        outcome = schedule(fn, *arguments, options={"chunk_mib": 128})
    assert all(g["peak_bytes"] - g["output_bytes"] < 300 * MIB for g in outcome.graphs)


def test_a_budget_asks_for_chunks():
    x, up, down = randn(40000, 4), randn(4, 1000), randn(1000, 4)
    assert check("cpu", mlp, x, up, down).chunks == 0
    torch.compiler.reset()
    with no_budget():
        assert check("cpu", mlp, x, up, down).chunks == 2


def test_by_default_only_very_large_temporaries_get_chunks():
    large = schedule(smoothed_loss, *head(8192, 2048, 128256, trains=False))
    assert large.graphs[0]["peak_bytes"] < 600 * MIB
    torch.compiler.reset()
    assert schedule(smoothed_loss, *head(2048, 2048, 128256, trains=False)).chunks == 0


def test_equal_layers_all_get_chunks(engine):
    def fn(x, up, down):
        for _ in range(3):
            x = mlp(x, up, down).softmax(0)
        return x

    x, up, down = (randn(*size, dtype=torch.float64) for size in [(300, 8), (8, 96), (96, 8)])
    outcome = check(engine, fn, x, up, down, options=SMALL_CHUNKS)
    assert outcome.graphs[0]["peak_bytes"] < 300 * 96 * 8 * 0.75


def test_a_result_is_put_together_from_chunks_and_then_updated(engine):
    def fn(x, up, down, rows):
        return (F.gelu(x @ up) @ down).index_add(0, rows, x[:5])

    arguments = randn(600, 8), randn(8, 96), randn(96, 8), torch.tensor([0, 599, 3, 7, 300])
    assert check(engine, fn, *arguments, options=SMALL_CHUNKS).chunks > 1


def test_chunks_draw_the_same_random_numbers(engine):
    def fn(x, up, down):
        return F.dropout(x @ up, 0.5) @ down

    shapes = [(600, 8), (8, 96), (96, 8)]
    arguments = [ints(-4, 5, *shape).float().to(engines.device_of(engine)) for shape in shapes]
    results = []
    for options in ({}, SMALL_CHUNKS):
        torch.manual_seed(1)
        compiled = torch.compile(fn, backend=engines.backend(engine), options=options)
        with fusewire.explain() as report:
            results.append(compiled(*arguments))
    assert "launches work in up to 3 chunks" in str(report)
    assert torch.equal(*results)


def test_a_target_out_of_range_raises():
    compiled = torch.compile(loss, backend=engines.backend("cpu"), options=SMALL_CHUNKS)
    targets = ints(0, 500, 200)
    targets[150] = 500
    with pytest.raises((RuntimeError, IndexError), match=r"out of (bounds|range)"):
        compiled(randn(200, 8), randn(500, 8), targets)


def test_the_option_takes_a_size():
    with pytest.raises(_core.Error, match=r"chunk_mib.* takes a number of mebibytes"):
        _core.Options.parse("default", {"chunk_mib": True})


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 200), marks=pytest.mark.long)])
def test_random_programs(seeds, engine):
    chunked = [chunks.check_seed(seed, engine) for seed in seeds]
    assert sum(chunked) >= len(chunked) / 2
