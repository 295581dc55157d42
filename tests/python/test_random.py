import pytest
import torch
import torch.nn.functional as F

import engines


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
