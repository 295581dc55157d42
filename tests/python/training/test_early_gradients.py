"""A loss whose forward computes the gradients of its head, and so keeps no logits."""

import pytest
import torch
import torch.nn.functional as F

import fusewire
from fuzzers import chunks
from harness import engines
from harness.checking import Outcome, check, ints, observe, param, randn
from harness.marks import GPU_ENGINES
from harness.planning import schedule

MIB = 1 << 20
ROWS, WIDTH, WORDS = 128, 16, 1000
SMALL_CHUNKS = {"chunk_mib": 0.07}


def loss(x, w, y):
    return F.cross_entropy(F.linear(x, w).float(), y, ignore_index=3)


def masked_loss(x, w, y):
    mask = (y > 300).float()
    return (F.cross_entropy(F.linear(x, w).float(), y, reduction="none") * mask).sum() / mask.sum()


def loss_with_penalties(x, w, y):
    logits = F.linear(x.tanh(), w, w[:, 0]).float()
    penalty = logits.logsumexp(-1).square().mean() + x.float().square().mean()
    return (F.cross_entropy(logits, y, label_smoothing=0.1) + penalty / 100) / 3


def distillation(x, w, y):
    teacher = F.linear(x.flip(0), w).detach().float().softmax(-1)
    return F.kl_div(F.linear(x, w).float().log_softmax(-1), teacher, reduction="batchmean")


def two_heads(x, w, y):
    return loss(x, w, y) + loss(x.roll(1, 0), w.flip(0), y) / 2


def two_results(x, w, y):
    return loss(x, w, y), x.float().square().sum(-1)


def arguments(dtype=torch.float32):
    w = (randn(WORDS, WIDTH, dtype=dtype) / 4).requires_grad_()
    return param(ROWS, WIDTH, dtype=dtype), w, ints(0, WORDS, ROWS)


def keeps_logits(outcome):
    return outcome.graphs[0]["output_bytes"] >= 2 * ROWS * WORDS


@pytest.mark.parametrize(
    "fn", [loss, masked_loss, loss_with_penalties, distillation, two_heads, two_results]
)
def test_a_loss_keeps_no_logits(fn, engine):
    outcome = check(engine, fn, *arguments(), options=SMALL_CHUNKS)
    assert not keeps_logits(outcome)
    assert outcome.chunks > 1


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-1e-3, 1e-3)


class Shifted(Clipped):
    @staticmethod
    def backward(ctx, gradient):
        return gradient + 1e-3


class Squared(Clipped):
    @staticmethod
    def backward(ctx, gradient):
        return gradient * gradient


@pytest.mark.parametrize("function", [Clipped, Shifted, Squared])
@pytest.mark.parametrize("on_logits", [False, True])
def test_a_backward_that_is_not_linear_waits_for_its_tangent(function, on_logits):
    def fn(x, w, y):
        if on_logits:
            return F.cross_entropy(function.apply(F.linear(x, w)), y)
        return function.apply(loss(x, w, y))

    assert keeps_logits(check("cpu", fn, *arguments(), options=SMALL_CHUNKS))


def preference(x, w, y):
    pair = F.linear(x, w).log_softmax(-1).gather(-1, y[:, None]).view(2, -1).mean(-1)
    return -F.logsigmoid(pair[0] - pair[1])


def loss_and_logits(x, w, y):
    logits = F.linear(x, w)
    return F.cross_entropy(logits, y), logits


def loss_of_each_row(x, w, y):
    return F.cross_entropy(F.linear(x, w), y, reduction="none")


@pytest.mark.parametrize("fn", [preference, loss_and_logits, loss_of_each_row])
def test_logits_stay_where_no_chunk_can_know_its_gradient(fn):
    assert keeps_logits(check("cpu", fn, *arguments(), options=SMALL_CHUNKS))


def test_float16_waits_for_its_loss_scale():
    assert keeps_logits(check("cpu", loss, *arguments(torch.float16), options=SMALL_CHUNKS))


def test_a_weight_that_the_forward_changes_afterwards():
    def fn(x, w, y):
        result = loss(x, w.clone(), y)
        w.mul_(2)
        return result

    x, w, y = arguments()
    check("cpu", fn, x, w.detach(), y, options=SMALL_CHUNKS)


def test_a_graph_that_is_retained_gives_each_tangent_its_gradients(engine):
    x, w, y = (t.to(engines.device_of(engine)) for t in arguments())
    compiled = torch.compile(loss, backend=engines.backend(engine), options=SMALL_CHUNKS)
    got, want = compiled(x, w, y), loss(x, w, y)
    for scale in (3.0, -0.25, 0.0, 1.0):
        gradients = (
            torch.autograd.grad(result * scale, (x, w), retain_graph=True) for result in (got, want)
        )
        torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("engine", GPU_ENGINES)
@pytest.mark.parametrize("may_round", [False, True])
def test_bfloat16_is_nearly_as_exact_as_in_eager(may_round, engine):
    device, given = engines.device_of(engine), arguments(torch.bfloat16)
    options = {"chunk_mib": 0.13, "round_partial_sums": may_round}
    compiled = torch.compile(loss, backend=engines.backend(engine), options=options)
    wide = [t.detach().float().requires_grad_() for t in given[:2]]
    with fusewire.explain() as report:
        ours = observe(compiled, given, device)[1]
    exact, eagers = observe(loss, (*wide, given[2]), device)[1], observe(loss, given, device)[1]
    for got, eager, want in zip(ours, eagers, exact, strict=True):
        assert (got - want).norm() < 1.5 * (eager - want).norm()
    calls = [call["operator"] for call in Outcome(report.to_dict()["graphs"]).library_calls]
    assert calls.count("aten.addmm_.default") == (3 if may_round else 2)


def large_head(rows, width, words):
    x, w = (torch.empty(n, width, dtype=torch.bfloat16, requires_grad=True) for n in (rows, words))
    return x, w, torch.zeros(rows, dtype=torch.int64)


@pytest.mark.parametrize("fn", [loss, masked_loss])
def test_by_default_a_large_head_holds_half_of_its_logits(fn):
    # The tests turn off the setting of PyTorch's that this follows.
    options = {"round_partial_sums": True}
    forward, backward = schedule(fn, *large_head(8192, 2048, 128256), options=options).graphs
    assert forward["peak_bytes"] - forward["output_bytes"] < 1010 * MIB
    assert backward["peak_bytes"] - backward["output_bytes"] < MIB


@pytest.mark.parametrize("sizes", [(2048, 2048, 128256), (4096, 4096, 128256)])
def test_by_default_a_head_with_few_rows_keeps_its_logits(sizes):
    assert len(schedule(loss, *large_head(*sizes)).graphs[1]["library_calls"]) == 2


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 200), marks=pytest.mark.long)])
def test_random_programs(seeds, engine):
    assert any([chunks.check_early_seed(seed, engine) for seed in seeds])
