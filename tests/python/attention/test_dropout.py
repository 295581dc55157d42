"""scaled_dot_product_attention with dropout."""

import pytest
import torch
import torch.nn.functional as F

import fusewire
from harness import engines
from harness.attention import FORCED, assert_generated, check_attention, tile_programs
from harness.checking import Outcome, param


def compiled(fn, engine, options=FORCED, **settings):
    backend = engines.backend(engine)
    return torch.compile(fn, backend=backend, fullgraph=True, options=options, **settings)


@pytest.mark.parametrize(
    ("dtype", "causal", "has_bias"),
    [(torch.bfloat16, True, False), (torch.float16, False, True), (torch.float32, False, True)],
)
def test_kernels_drop_what_the_operators_bodies_drop(dtype, causal, has_bias, engine):
    def fn(q, k, v, bias, seeds):
        bias = bias.expand(2, 2, 70, 141) if has_bias else None
        operator = torch.ops.fusewire.attention_with_dropout
        return operator(q, k, v, bias, seeds, 0.3, causal, 0.25, [0, 2, 1, 3])[0]

    shapes = (2, 2, 70, 16), (2, 2, 141, 16), (2, 2, 141, 24), (2, 70, 141)
    seeds = torch.randint(-(2**31), 2**31, (2, 2, 70), dtype=torch.int32)
    outcome = check_attention(engine, fn, *(param(*s, dtype=dtype) for s in shapes), seeds)
    assert_generated(outcome, 3 + has_bias)


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_the_backward_drops_what_its_forward_did(is_checkpointed, engine):
    def attend(q, k, v, kept):
        return F.scaled_dot_product_attention(q, k, v, kept, 0.25, scale=0.2, enable_gqa=True)

    def checkpointed(*args):
        return torch.utils.checkpoint.checkpoint(attend, *args, use_reentrant=False)

    device = engines.device_of(engine)
    q, k = (torch.randn(2, n, 32, 16, device=device, requires_grad=True) for n in (4, 2))
    # With these values the result is the weights themselves.
    v = torch.eye(32, device=device).repeat(2, 2, 1, 1).requires_grad_()
    kept = (torch.arange(32, device=device) < 20)[None]
    with fusewire.explain() as report:
        got = compiled(checkpointed if is_checkpointed else attend, engine)(q, k, v, kept)
        upstream = torch.randn_like(got)
        gradients = torch.autograd.grad(got, (q, k, v), upstream)
    assert tile_programs(Outcome(report.to_dict()["graphs"]))
    assert got.stride() == attend(q, k, v, kept).stride()
    scores = (q @ k.repeat_interleave(2, 1).mT * 0.2).masked_fill(~kept, -torch.inf)
    want = scores.softmax(-1) * (got != 0) / 0.75 @ v.repeat_interleave(2, 1)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(gradients, torch.autograd.grad(want, (q, k, v), upstream))


def test_draws_are_independent_and_follow_the_seed():
    fn = compiled(lambda q, v: F.scaled_dot_product_attention(q, q, v, dropout_p=0.1), "cpu", {})
    given = torch.zeros(8, 4, 256, 8), torch.eye(256).repeat(8, 4, 1, 1)
    torch.manual_seed(0)
    first, second = ((fn(*given) == 0).double() - 0.1 for _ in range(2))
    torch.manual_seed(0)
    assert torch.equal((fn(*given) == 0).double() - 0.1, first)
    neighbours = [first.roll(by, dim) for dim in range(4) for by in (1, 2, 3)]
    for product in [first / 0.3, *(first * other / 0.09 for other in (second, *neighbours))]:
        assert product.mean().abs() < 5 / first.numel() ** 0.5
    for dim in (2, 3):
        assert abs(first.sum(dim).var() / (256 * 0.09) - 1) < 0.1


def test_other_sizes_need_no_other_graph():
    def fn(q):
        return F.scaled_dot_product_attention(q, q, q, dropout_p=0.5, is_causal=True)

    with fusewire.explain() as report:
        run = compiled(fn, "cpu", {})
        for batch, length in [(3, 40), (5, 77)]:
            q = torch.ones(batch, 2, length, 16)
            torch._dynamo.mark_dynamic(q, (0, 2))
            assert 0.9 < run(q).mean() < 1.1
    assert_generated(Outcome(report.to_dict()["graphs"]), 1)


def test_eager_random_keeps_eagers_draws():
    def fn(q):
        return F.scaled_dot_product_attention(q, q, q, dropout_p=0.5)

    q, results = torch.randn(2, 2, 40, 16), []
    for run in (fn, compiled(fn, "cpu", {"eager_random": True})):
        torch.manual_seed(0)
        results.append(run(q))
    torch.testing.assert_close(*results)
