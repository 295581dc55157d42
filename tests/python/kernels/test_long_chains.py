"""Many rounds of moving elements, whose indices would outgrow any integer and any compile time."""

import pytest
import torch
import torch.nn.functional as F

from harness.checking import check

GROUPS = (2, 3, 5)


def transposed(x, _):
    return x.t().reshape(x.shape) + 1


def shuffled(x, _):
    return F.channel_shuffle(x, 8).relu() - 1


def shuffled_and_rolled(x, i):
    return F.channel_shuffle(x, GROUPS[i % 3]).roll(1, 1).relu()


def flipped_and_rolled(x, i):
    return x.flip(i % 2).roll(i + 1).t().reshape(x.shape)


def pixels_shuffled(x, _):
    return F.pixel_unshuffle(F.pixel_shuffle(x, 2).roll((1, 3), (2, 3)), 2) + 1


def reflected(x, _):
    return F.pad(x, (2, 1, 1, 2), mode="reflect")[..., 3:, :-3] + 1


def replicated(x, i):
    return F.pad(x, (2, 1), mode="replicate")[..., i % 3 : i % 3 + x.shape[-1]].flip(-1) + 1


def repeated(x, _):
    return x.repeat(2, 3)[1 : 1 + x.shape[0], 1::3] + 1


def unfolded(x, _):
    return x.flatten().unfold(0, 6, 6).t().reshape(x.shape) + 1


CHAINS = {
    transposed: (30, 32000),
    shuffled: (2, 232, 3, 3),
    shuffled_and_rolled: (2, 120, 4, 4),
    flipped_and_rolled: (251, 509),
    pixels_shuffled: (2, 12, 7, 11),
    reflected: (2, 19, 23),
    replicated: (3, 1009),
    repeated: (13, 1021),
    unfolded: (42, 1013),
}


def check_chain(step, shape, rounds, engine, **settings):
    def fn(x):
        for i in range(rounds):
            x = step(x, i)
        return x

    # Each element is a whole number of its own, so any wrong position shows.
    x = torch.randperm(torch.Size(shape).numel()).float().reshape(shape)
    return check(engine, fn, x, exact=True, **settings)


def name_of(step):
    return step.__name__


@pytest.mark.parametrize(
    ("step", "rounds"), [(transposed, 3), (shuffled, 16), (shuffled_and_rolled, 30)]
)
def test_coefficients_and_indices_stay_small(engine, step, rounds):
    outcome = check_chain(step, CHAINS[step], rounds, engine)
    assert len(outcome.kernels) <= rounds / 2


def test_lanes_are_multiplied_in_64_bits(engine):
    def fn(x):
        return x[torch.arange(64, device=x.device) * 1_000_000_007 % 61] + x.new_ones(())

    def strided(x):
        return torch.arange(0, 64 * 2**29, 2**29, device=x.device) + x

    check(engine, fn, torch.randn(61), exact=True)
    check(engine, strided, torch.arange(64), exact=True)


@pytest.mark.long
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("rounds", [30, 200])
@pytest.mark.parametrize("step", CHAINS, ids=name_of)
def test_long_chain(engine, step, rounds, dynamic):
    if dynamic and step in (shuffled_and_rolled, unfolded):
        rounds //= 30  # Dynamo's own time for their sizes is exponential.
    check_chain(step, CHAINS[step], rounds, engine, dynamic=dynamic)
