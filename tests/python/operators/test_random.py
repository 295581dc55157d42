import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import fusewire
from harness import engines


def compiled(fn, engine):
    return torch.compile(fn, backend=engines.backend(engine), fullgraph=True)


@pytest.mark.parametrize("rate", [0.1, 0.004])
def test_dropout_keeps_its_share_and_its_gradient_matches(rate, engine):
    x = torch.ones(400, 501, device=engines.device_of(engine), requires_grad=True)
    y = compiled(lambda x: F.dropout(x, rate), engine)(x)
    (gradient,) = torch.autograd.grad(y.sum(), x)
    dropped = y == 0
    assert abs(dropped.float().mean() - rate) < 4 * (rate / x.numel()) ** 0.5
    torch.testing.assert_close(y[~dropped], torch.full_like(y[~dropped], 1 / (1 - rate)))
    torch.testing.assert_close(gradient, y.detach())


def test_the_seed_decides_and_no_two_draws_are_alike(engine):
    fn = compiled(lambda x: (F.dropout(x, 0.5), F.dropout(x, 0.5)), engine)
    x = torch.ones(4000, device=engines.device_of(engine))
    torch.manual_seed(5)
    first, later = fn(x), fn(x)
    torch.manual_seed(5)
    assert torch.equal(fn(x)[0], first[0])
    for other in (first[1], later[0]):
        assert abs((first[0] == other).float().mean() - 0.5) < 0.04


def test_distributions(engine):
    fn = compiled(lambda x: (torch.rand_like(x), torch.randn_like(x), torch.bernoulli(x)), engine)
    uniform, normal, coins = fn(torch.full((100_000,), 0.3, device=engines.device_of(engine)))
    assert 0 <= uniform.min() < uniform.max() < 1
    moments = [uniform.mean(), uniform.var(), normal.mean(), normal.var(), coins.mean()]
    assert [float(m) for m in moments] == pytest.approx([0.5, 1 / 12, 0, 1, 0.3], abs=0.015)


@pytest.mark.parametrize("other", ["cpu", "cpu-128", "hosted-cuda"])
def test_every_target_draws_the_interpreters_numbers(other):
    def fn(x):
        return F.dropout(x, 0.3).t() + 1, torch.rand_like(x)[:, 1:] * 2

    results = []
    for engine in ("interpreter", other):
        torch.manual_seed(3)
        results.append(compiled(fn, engine)(torch.ones(37, 203)))
    torch.testing.assert_close(results[1], results[0], rtol=0, atol=0)


@pytest.mark.parametrize("categories", [5, 300])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_one_sample_follows_its_weights(categories, dtype, engine):
    weights = torch.zeros(categories, dtype=dtype, device=engines.device_of(engine))
    weights[[0, 2, -1]] = weights.new_tensor([1, 2, 5])
    with fusewire.explain() as report:
        samples = compiled(lambda w: w.expand(4000, -1).multinomial(1), engine)(weights)
    assert not report.to_dict()["graphs"][0]["fallbacks"]
    shares = samples.flatten().bincount(minlength=categories) / 4000
    assert samples.shape == (4000, 1)
    assert torch.equal(shares > 0, weights > 0)
    assert (shares - weights / 8).abs().max() < 0.03


@pytest.mark.parametrize("weight", [0, -1, torch.inf, torch.nan])
def test_a_sample_needs_valid_weights(weight):
    with pytest.raises(RuntimeError, match="probabilit"):
        compiled(lambda w: w.multinomial(1), "cpu")(torch.tensor([0.0] * 40 + [weight]))


def test_more_distributions(engine):
    def fn(x):
        ranged = torch.randint(-3, 4, x.shape, device=x.device), x.clone().uniform_(2, 6)
        return *ranged, torch.normal(x, 3.0), x.clone().exponential_(2), torch.rand_like(x.double())

    with fusewire.explain() as report:
        draws = compiled(fn, engine)(torch.ones(200_000, device=engines.device_of(engine)))
    assert report.to_dict()["graphs"][0]["fallbacks"] == []
    moments = [float(m) for draw in draws for m in torch.std_mean(draw.double())]
    expected = [2, 0, 4 / 12**0.5, 4, 3, 1, 0.5, 0.5, 12**-0.5, 0.5]
    assert moments == pytest.approx(expected, abs=0.025)
    assert draws[0].unique().tolist() == list(range(-3, 4))
    assert draws[3].min() > 0


@pytest.mark.parametrize("eager_random", [False, True])
def test_checkpointing_recomputes_the_same_numbers(eager_random, engine):
    def block(x):
        return F.dropout(x.exp(), 0.5) * torch.rand_like(x)

    def fn(x):
        return checkpoint(block, x, use_reentrant=False) * F.dropout(torch.ones_like(x), 0.1)

    options = {"eager_random": eager_random}
    fn = torch.compile(fn, backend=engines.backend(engine), fullgraph=True, options=options)
    x = torch.zeros(30, 50, device=engines.device_of(engine), requires_grad=True)
    with fusewire.explain() as report:
        first, second = fn(x), fn(x)
        for y in (first, second):
            torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y.detach())
    assert not torch.equal(first, second)
    forward, backward = report.to_dict()["graphs"]
    assert bool(forward["fallbacks"]) == bool(backward["fallbacks"]) == eager_random
    assert eager_random or any("dropout" in k["name"] for k in backward["kernels"])


def test_an_option_draws_eagers_numbers(engine):
    def fn(x):
        noise = torch.randn_like(x) + torch.randint(9, x.shape, device=x.device)
        return F.dropout(x + noise, 0.3) * torch.rand(7, device=x.device)

    x, results = torch.ones(40, 7, device=engines.device_of(engine)), []
    for each in (
        fn,
        torch.compile(fn, backend=engines.backend(engine), options={"eager_random": True}),
    ):
        torch.manual_seed(4)
        results.append((each(x), each(x), torch.rand(3, device=x.device)))
    torch.testing.assert_close(*results)


def test_neighbouring_normal_numbers_are_independent(engine):
    x = compiled(torch.randn_like, engine)(torch.ones(100_001, 2, device=engines.device_of(engine)))
    moments = [x.prod(1).mean(), x.square().prod(1).mean(), *x.pow(4).mean(0) / 3, *x.mean(0)]
    assert [float(m) for m in moments] == pytest.approx([0, 1, 1, 1, 0, 0], abs=0.04)


def test_heavy_tailed_distributions(engine):
    def fn(x):
        return x.clone().cauchy_(1, 2), x.clone().log_normal_(1, 0.5), x.clone().geometric_(0.2)

    with fusewire.explain() as report:
        draws = compiled(fn, engine)(torch.ones(200_000, device=engines.device_of(engine)))
    assert report.to_dict()["graphs"][0]["fallbacks"] == []
    quartiles = torch.stack(draws).cpu().quantile(torch.tensor([0.25, 0.5, 0.75]), 1).t().flatten()
    assert quartiles.tolist() == pytest.approx([-1, 1, 3, 1.94, 2.718, 3.809, 2, 4, 7], abs=0.05)
