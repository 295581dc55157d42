"""cond, while_loop, scan, map and nested regions run as compiled bodies."""

import pytest
import torch
from torch._higher_order_ops import associative_scan, scan
from torch._higher_order_ops import map as map_slices

from harness.checking import check, param, randn

YES, NO = torch.tensor(True), torch.tensor(False)


def test_cond_with_gradients(engine):
    def fn(flag, x, w):
        return torch.cond(flag, lambda x: (x @ w).sin() * 2, lambda x: x.softmax(1), (x + 1,)).cos()

    x, w = param(4, 9), param(9, 9)
    outcome = check(engine, fn, YES, x, w, more=[(NO, x, w)])
    assert any("softmax" in kernel["name"] for kernel in outcome.kernels)


def test_nested_cond_and_while_loop(engine):
    def fn(x, steps):
        def body(left, h):
            return left - 1, torch.cond(h.sum() > 0, lambda h: h * 0.5 - 1, lambda h: h.exp(), (h,))

        return torch.while_loop(lambda left, h: left > 0, body, (steps, x))[1]

    first, *more = [(param(3, 5), torch.tensor(steps)) for steps in (4, 1)]
    check(engine, fn, *first, more=more)


def test_while_loop_that_never_runs_returns_copies(engine):
    def fn(x, steps):
        return torch.while_loop(lambda n, h: n > 0, lambda n, h: (n - 1, h + 1), (steps, x))

    check(engine, fn, randn(5), torch.tensor(0), more=[(randn(5), torch.tensor(3))])


def test_while_loop_carries_an_integer(engine):
    def fn(x):
        def body(i, total):
            return i + 1, total * i + x[i]

        steps, total = torch.while_loop(lambda i, total: i < 3, body, (0, x.sum(0)))
        return total * steps

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        check(engine, fn, randn(4, 6))


def test_cond_on_a_symbolic_size(engine):
    def fn(x):
        return torch.cond(x.shape[0] > 4, lambda x: x.sum(0), lambda x: x.amax(0), (x,))

    outcome = check(engine, fn, randn(3, 7), more=[(randn(9, 6),)], dynamic=True)
    assert len(outcome.graphs) == 1


def test_a_constant_inside_a_body(engine):
    def fn(flag, x):
        shift = lambda x: x + torch.tensor([1.0, 2.0], device=x.device)  # noqa: E731
        return torch.cond(flag, shift, lambda x: -x, (x,))

    check(engine, fn, YES, randn(2), more=[(NO, randn(2))])


def test_scan_with_gradients(engine):
    def fn(h, xs, w):
        return scan(lambda h, x: ((h @ w + x).tanh(), h * x), h, xs)

    check(engine, fn, param(5), param(7, 5), param(5, 5))


def test_map(engine):
    check(
        engine,
        lambda xs, y: map_slices(lambda x, y: (x * y).sum(0), xs, y),
        randn(3, 4, 5),
        randn(5),
    )


def test_associative_scan(engine):
    def fn(gates, values):
        combine = lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1])  # noqa: E731
        return associative_scan(combine, (gates, values), 0, combine_mode="generic")

    check(engine, fn, param(11, 4), param(11, 4))


def test_pointwise_associative_scan(engine):
    if engine != "cuda" and torch.__version__ < "2.12":
        pytest.skip("torch 2.11 takes this form only on a GPU")

    def fn(x):
        return associative_scan(lambda a, b: a + b, x.sin(), 0, combine_mode="pointwise") * 2

    check(engine, fn, randn(37, 3), fallbacks=["associative_scan"])
