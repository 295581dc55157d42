"""Sizes and positions that come from data."""

import pytest
import torch

from harness import engines
from harness.checking import check, param, randn

NONZERO = ["aten.nonzero.default"]


@pytest.fixture(autouse=True)
def captured():
    with torch._dynamo.config.patch(
        capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True
    ):
        yield


def with_few_selected(make):
    return [(make(6, 5), randn(6, 5) > level) for level in (0, 9, 1.5)]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, mask: x.exp()[mask].sin() * 2,
        lambda x, mask: x[mask[:, 0]].softmax(1).sum(0),
        lambda x, mask: x[:, mask[0]].cos(),
        lambda x, mask: x.masked_select(mask[0]).square().sum(),
    ],
)
def test_masked_selection_with_gradients(fn, engine):
    first, *more = with_few_selected(param)
    check(engine, fn, *first, more=more, fallbacks=NONZERO)


def test_masked_assignment(engine):
    def fn(x, mask):
        x[mask] = x[mask].neg().flip(0)
        x[mask[:, 1]] = x[0].clone()

    first, *more = with_few_selected(randn)
    check(engine, fn, *first, more=more, fallbacks=NONZERO)


def test_gather_from_a_dimension_that_may_be_empty(engine):
    def fn(x, mask):
        picked = x[mask]
        return picked[torch.arange(picked.shape[0], device=x.device).flip(0)]

    first, *more = with_few_selected(randn)
    check(engine, fn, *first, more=more, fallbacks=NONZERO)


def test_a_symbol_used_only_in_a_view_or_a_layout(engine):
    def fn(x, n):
        length = n.item()
        torch._check(length >= 0)
        torch._check(length <= 9)
        return x.sin()[:length], x[0].expand(length, -1) + 1, x.new_ones(length, 2).sum(0)

    first, *more = [(randn(9, 4), torch.tensor(n)) for n in (3, 0, 9, 1)]
    check(engine, fn, *first, more=more)


def test_slices_and_rows_at_positions_of_either_sign(engine):
    def fn(x, bounds):
        low, high = bounds.tolist()
        return x.cos()[low:high:2].sum(0), x[low] * 2

    first, *more = [(randn(9, 4), torch.tensor(b)) for b in [(2, 7), (-5, -1), (8, 3), (-9, 40)]]
    check(engine, fn, *first, more=more)


def test_a_row_out_of_range_raises(engine):
    compiled = torch.compile(lambda x, i: x[i.item()] * 2, backend=engines.backend(engine))
    x = randn(4, 3).to(engines.device_of(engine))
    torch.testing.assert_close(compiled(x, torch.tensor(-4)), x[0] * 2)
    for bad in (4, -5):
        with pytest.raises((IndexError, RuntimeError)):
            compiled(x, torch.tensor(bad))


@pytest.mark.parametrize("promise", [lambda n: n == 4, lambda n: n <= 4, lambda n: n % 4 == 0])
def test_a_promise_about_a_number_is_checked(promise, engine):
    def fn(x, n):
        length = n.item()
        torch._check(promise(length), lambda: "a broken promise")
        return x * length

    compiled = torch.compile(fn, backend=engines.backend(engine), fullgraph=True)
    x = randn(4).to(engines.device_of(engine))
    torch.testing.assert_close(compiled(x, torch.tensor(4)), x * 4)
    with pytest.raises(RuntimeError, match=r"broken promise|Runtime assertion failed"):
        compiled(x, torch.tensor(5))


def test_work_fuses_across_a_check_of_a_size(engine):
    def fn(x, n):
        y = x.sin()
        length = n.item()
        torch._check(length > 0)
        return y.cos() * length

    assert len(check(engine, fn, randn(5000), torch.tensor(3)).kernels) == 1


def test_floats_and_bools_from_data(engine):
    def fn(x, scale, flag):
        return x * scale.item() + flag.item(), torch.full_like(x, scale.item() / 2)

    first, *more = [
        (randn(7), torch.tensor(s), torch.tensor(f)) for s, f in [(0.5, True), (3.0, False)]
    ]
    check(engine, fn, *first, more=more)


def test_a_selection_fuses_into_its_reader(engine):
    outcome = check(
        engine, lambda x, m: x[m].sin() * 2, randn(50, 9), randn(50) > 0, fallbacks=NONZERO
    )
    assert [kernel["bytes"] > 0 for kernel in outcome.kernels] == [True]
    assert outcome.kernels[0]["code"].count("fw::store") <= 2  # Whole vectors, and a CPU's tail.


@pytest.mark.parametrize("pick", [lambda x, n: x[n.item() :], lambda x, n: x[x >= n]])
def test_a_promise_about_a_length_is_checked(pick, engine):
    def fn(x, n):
        part = pick(x, n)
        torch._check(part.shape[0] == 4)
        return part + x[:4]

    compiled = torch.compile(fn, backend=engines.backend(engine), fullgraph=True)
    x = torch.arange(9.0, device=engines.device_of(engine))
    torch.testing.assert_close(compiled(x, torch.tensor(5)), x[5:] + x[:4])
    with pytest.raises(RuntimeError):
        compiled(x, torch.tensor(7))
