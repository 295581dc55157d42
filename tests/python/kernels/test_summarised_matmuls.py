"""Matmuls whose results are only reduced and gathered from, and so are never stored."""

import pytest
import torch
import torch.nn.functional as F

from fuzzers import heads
from harness import engines
from harness.checking import check, ints
from harness.marks import mostly_long, needs_gpu
from harness.planning import schedule

BF16 = torch.bfloat16
FORCED = {"generate_products": True}


@pytest.fixture(
    params=["hosted-sm80", "hosted-sm90", pytest.param("cuda", marks=needs_gpu, id="gpu")]
)
def engine(request):
    return request.param


def small(*shape):
    """Their sums are exact, so the order of terms does not show."""
    return ints(-4, 5, *shape).to(BF16) / 4


def assert_never_stored(outcome, rows, columns):
    assert not outcome.library_calls
    assert not outcome.fallbacks
    assert outcome.graphs[0]["peak_bytes"] < rows * columns * BF16.itemsize


def loss(x, w, y):
    return F.cross_entropy(F.linear(x, w).float(), y)


def capped_log_probabilities(x, w, y):
    logits = 30 * torch.tanh(F.linear(x, w).float() / 30)
    return logits.log_softmax(-1).gather(-1, y.clamp_min(0)[:, None])


def margins(x, w, y):
    logits = F.linear(x, w, w[:, 0])
    return logits.amax(-1, keepdim=True) - logits.gather(-1, torch.stack([y, y // 2], 1).abs())


@pytest.mark.parametrize("fn", [loss, capped_log_probabilities, margins])
def test_a_head_stores_no_logits(fn, engine):
    targets = ints(0, 1001, 130)
    targets[::7] = -100
    outcome = check(engine, fn, small(130, 32), small(1001, 32), targets, options=FORCED)
    assert_never_stored(outcome, 130, 1001)


def test_a_target_out_of_range_raises():
    compiled = torch.compile(loss, backend=engines.backend("hosted-sm90"), options=FORCED)
    with pytest.raises(RuntimeError, match=r"out of (bounds|range)"):
        compiled(small(130, 32), small(1001, 32), torch.full((130,), 1001))


def test_a_gather_may_depend_on_the_reduction(engine):
    def fn(x, w):
        logits = F.linear(x, w)
        return logits.gather(-1, (logits.argmax(-1, keepdim=True) + 1) % len(w))

    check(engine, fn, small(130, 32), small(1001, 32), exact=True, options=FORCED)


@pytest.mark.parametrize(("keys", "largest"), [(4224, True), (4301, True), (4301, False)])
def test_nearest_neighbours_store_no_scores(keys, largest, engine):
    def fn(q, k):
        scores = q @ k.t()
        return scores.topk(3, largest=largest)

    device = engines.device_of(engine)
    q, k = small(70, 16).to(device), small(keys, 16).to(device)
    k[-1] = q[0] * 8 if largest else q[0] * -8
    got = torch.compile(fn, backend=engines.backend(engine), options=FORCED)(q, k)
    want = (q @ k.t()).sort(stable=True, descending=largest)
    assert torch.equal(got.values, want.values[:, :3])
    assert torch.equal(got.indices, want.indices[:, :3])
    outcome = check(engine, lambda q, k: fn(q, k).values, q, k, exact=True, options=FORCED)
    assert_never_stored(outcome, 70, keys)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("length", "count"), [(4097, 1), (9001, 16), (20000, 17), (140001, 70)])
def test_the_best_of_long_rows_are_the_first_among_equals(length, count, largest, engine):
    x = ints(-500, 500, 2, length).float().to(engines.device_of(engine))
    x[0, -1], x[0, 5], x[0, 77] = 1e3 if largest else -1e3, torch.nan, -torch.inf
    x[1, 40:] = torch.nan
    compiled = torch.compile(
        lambda x: x.topk(count, largest=largest), backend=engines.backend(engine)
    )
    got, want = compiled(x), x.sort(stable=True, descending=largest)
    assert torch.equal(got.indices, want.indices[:, :count])
    torch.testing.assert_close(got.values, want.values[:, :count], rtol=0, atol=0, equal_nan=True)


def test_the_best_zeros_keep_their_signs(engine):
    x = torch.full((5000,), -1, dtype=BF16, device=engines.device_of(engine))
    x[[7, 4999]] = x.new_tensor([-0.0, 0.0])
    got = torch.compile(lambda x: x.topk(3), backend=engines.backend(engine))(x)
    assert got.values.signbit().tolist() == [True, False, True]
    assert got.indices.tolist() == [7, 4999, 0]


def test_training_on_log_probabilities_stores_one_tensor_of_logits(engine):
    x, w = small(130, 32).requires_grad_(), small(1001, 32).requires_grad_()
    outcome = check(engine, capped_log_probabilities, x, w, ints(0, 1001, 130))
    assert outcome.graphs[1]["peak_bytes"] < 1.5 * 130 * 1001 * BF16.itemsize


@pytest.mark.parametrize("first", mostly_long(range(0, 200, 10), 20))
def test_random_heads(first, engine):
    unstored = [heads.check_seed(seed, engine) for seed in range(first, first + 10)]
    assert first > 0 or any(unstored)


@pytest.mark.parametrize("fn", [loss, capped_log_probabilities])
def test_the_gradient_of_logits_takes_no_reduction(fn):
    x, w = (torch.empty(rows, 512, dtype=BF16, requires_grad=True) for rows in (1024, 32000))
    _, backward = schedule(fn, x, w, torch.zeros(1024, dtype=torch.long)).graphs
    assert not any(kernel["tiling"].startswith("row") for kernel in backward["kernels"])


@pytest.mark.parametrize("engine", ["cpu", "hosted-cuda", pytest.param("cuda", marks=needs_gpu)])
def test_gradients_of_long_rows_with_one_target(engine):
    def fn(logits, targets, weights):
        picked = logits.log_softmax(-1).gather(-1, targets.clamp_min(0)[:, None])
        return picked, F.cross_entropy(logits, targets, weights)

    logits = torch.randn(5, 9001, requires_grad=True)
    check(engine, fn, logits, torch.tensor([0, 9000, -100, 17, 17]), torch.rand(9001))


def test_a_large_vocabulary_takes_little_memory():
    x, w = (torch.empty(rows, 2048, dtype=BF16) for rows in (8192, 128256))
    (graph,) = schedule(loss, x, w, torch.zeros(8192, dtype=torch.long)).graphs
    assert graph["peak_bytes"] < 1 << 20
