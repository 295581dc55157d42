"""Writes to inputs: right whatever else reads them, and in place where that is safe."""

import pytest
import torch

from harness import engines
from harness.checking import check, ints, randn


@pytest.mark.parametrize("reads_old", [False, True])
@pytest.mark.parametrize("positions", [[5], [9, 2, 7]])
def test_a_write_to_a_cache_joins_the_reduction_before_it(positions, reads_old, engine):
    def fn(cache, rows, at):
        centred = rows - rows.amax(-1, keepdim=True)
        seen = cache.sum(1, keepdim=True) * centred if reads_old else centred
        cache[:, at] = centred
        return seen

    cache, rows = ints(-9, 9, 4, 12, 72).float(), ints(-9, 9, 4, len(positions), 72).float()
    outcome = check(engine, fn, cache, rows, torch.tensor(positions), exact=True)
    assert engine == "cpu" or reads_old or len(outcome.kernels) == 1


def test_update_in_place_needs_no_copy(engine):
    def step(state, x):
        state.lerp_(x, 0.1)
        return state.square().mean(1)

    assert len(check(engine, step, randn(40, 96), randn(40, 96)).kernels) == 1


def test_old_value_is_read_before_it_is_overwritten(engine):
    def fn(x, w):
        product = x.t() @ w
        x.add_(1)
        return product

    assert len(check(engine, fn, randn(8, 8), randn(8, 3)).kernels) == 1


@pytest.mark.parametrize(
    "update",
    [
        lambda x: x.add_(x.roll(1, 0)),
        lambda x: x.copy_(x.t().clone()),
        lambda x: x.div_(x.abs().sum(1, keepdim=True)),
        lambda x: x.sub_(x.mean()),
        lambda x: x[1:].copy_(x[:-1].clone()),
        lambda x: x[:3].mul_(x[3:6]),
    ],
)
def test_update_that_reads_other_elements(update, engine):
    check(engine, update, randn(150, 150))


def test_store_waits_for_the_last_pass_over_a_long_row(engine):
    def fn(x):
        scaled = x / x.abs().amax(1, keepdim=True)
        x.neg_()
        return scaled

    check(engine, fn, randn(140, 40_000))


def test_counter_that_every_thread_reads(engine):
    def fn(step, x):
        scaled = x * step
        step += 1
        return scaled

    check(engine, fn, torch.tensor(3.0), randn(5000))


def test_cache_is_written_where_it_lies(engine):
    def fn(cache, position, row):
        cache.index_copy_(1, position, row)
        cache[:, 0] = 1
        return cache.sum(1)

    outcome = check(engine, fn, randn(4, 500, 16), ints(0, 500, 1), randn(4, 1, 16))
    assert sum(kernel["bytes"] for kernel in outcome.kernels) < 1.5 * 4 * 500 * 16 * 4


def test_scatter_into_an_input_that_is_not_mutated(engine):
    check(
        engine,
        lambda x, i: (x.index_fill(0, i, 0), x.index_fill(0, i, 1)),
        randn(9, 4),
        ints(0, 9, 3),
    )


def test_input_with_gaps(engine):
    check(engine, lambda x, y: x.mul_(y).sum(), randn(12, 20)[::2, 3:11], randn(8))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "update", [lambda x, y: x.unsqueeze(0).copy_(y), lambda x, y: x[1:].mul_(y[0])]
)
def test_view_of_a_mutated_input_that_has_an_offset(update, dynamic, engine):
    def fn(x, y):
        update(x, y)
        return x.chunk(2)[-1], x * 2 if dynamic else x.as_strided((2,), (2,), 5) * 2

    with torch._functorch.config.patch(view_replay_for_aliased_outputs=False):
        check(engine, fn, randn(9)[4:8], randn(1, 1), dynamic=dynamic)


def test_strided_write_counts_from_the_start_of_the_storage(engine):
    def fn(x, y):
        return x.as_strided_scatter(y, (1,), (1,), 0) + 1

    check(engine, fn, randn(2)[1::2], randn(1), fallbacks=["aten.as_strided_scatter.default"])


def test_outputs_alias_as_in_eager(engine):
    def fn(x, y):
        x.relu_()
        fresh = x + y
        y.copy_(fresh)
        return x, x[1], fresh, fresh.t(), fresh, y.clone()

    check(engine, fn, randn(4, 4), randn(4, 4))


def test_optimizer_step(engine):
    device = "cuda" if engine == "cuda" else "cpu"
    results = []
    for is_compiled in (False, True):
        torch.manual_seed(0)
        params = [
            torch.randn(shape, device=device, requires_grad=True) for shape in [(9, 40), (40,), ()]
        ]
        optimizer = torch.optim.AdamW(params, lr=0.1, foreach=True)
        step = (
            torch.compile(optimizer.step, backend=engines.backend(engine))
            if is_compiled
            else optimizer.step
        )
        for _ in range(3):
            for p in params:
                p.grad = torch.randn_like(p)
            step()
        results.append(params)
    torch.testing.assert_close(results[1], results[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("is_input", [False, True])
def test_views_of_one_buffer_change_one_after_another(engine, is_input):
    def fn(given, x):
        flat = given if is_input else given * 2
        rows = flat.view(8, -1)
        for row in range(4):
            rows[row].add_(x)
        rows[4].copy_(rows[3].flip(0))
        rows[5, 1:].add_(rows[5, :-1].clone())
        flat[-100:].mul_(3)
        return flat.view(16, -1)[9:] + 1

    outcome = check(engine, fn, randn(8 << 15), randn(1 << 15), exact=True)
    (graph,) = outcome.graphs
    assert max(buffer["updates"] for buffer in graph["updated_buffers"]) >= 6
    assert graph["peak_bytes"] < (1 if is_input else 2) << 20
