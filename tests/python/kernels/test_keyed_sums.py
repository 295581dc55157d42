"""Gradients of lookups. A GPU sorts or tallies their terms, with the same bits on every run."""

import pytest
import torch
import torch.nn.functional as F

from harness import engines
from harness.checking import check, ints, param, randn
from harness.planning import schedule


def table_gradient(gradient, ids, rows, padding=-1):
    return torch.ops.aten.embedding_dense_backward(gradient, ids, rows, padding, False)


def skewed(rows, *shape):
    """Half of them name one row, which so has many runs."""
    return torch.where(torch.rand(shape) < 0.5, rows // 2, ints(0, rows, *shape))


def assert_keyed(outcome, engine, *kinds):
    tilings = "".join(outcome.tilings)
    assert engine == "cpu" or any(kind in tilings for kind in kinds or ("sorted", "tally")), tilings


@pytest.mark.parametrize(
    ("rows", "terms", "width", "passes"),
    [(300, 9001, 24, 1), (40, 20_000, 67, 1), (5000, 700, 136, 2), (1500, 1100, 131, 2)],
)
def test_sums_of_whole_numbers_are_exact(rows, terms, width, passes, engine):
    gradient, ids = ints(-3, 4, terms, width).double(), skewed(rows, terms)
    more = [(gradient, torch.zeros_like(ids)), (gradient, torch.full_like(ids, rows - 1))]
    outcome = check(
        engine, lambda g, i: table_gradient(g, i, rows), gradient, ids, more=more, exact=True
    )
    assert_keyed(outcome, engine, f"sorted in {passes} x")


@pytest.mark.parametrize("terms", [400, 401])
def test_rows_of_odd_length_in_a_large_table(terms, engine):
    def fn(gradient, ids):
        return table_gradient(gradient.float(), ids, 60_000)

    gradient, ids = ints(-3, 4, terms, 63).bfloat16(), skewed(60_000, terms)
    assert_keyed(check(engine, fn, gradient, ids, exact=True), engine, "shifted to align, sorted")


@pytest.mark.parametrize(
    ("rows", "width"), [(3000, 1), (37, 12), (3000, 5), (4000, 14), (4000, 17)]
)
def test_few_narrow_rows_are_tallied(rows, width, engine):
    gradient, ids = ints(-3, 4, 60_001, width).float(), skewed(rows, 60_001)
    outcome = check(engine, lambda g, i: table_gradient(g, i, rows, 0), gradient, ids, exact=True)
    assert_keyed(outcome, engine, "tally")


def test_the_padding_row_gets_nothing_not_even_nan(engine):
    gradient, ids = ints(-3, 4, 50, 60, 64).float(), skewed(2000, 50, 60)
    gradient[ids == 1000] = torch.nan
    outcome = check(
        engine, lambda g, i: table_gradient(g, i, 2000, 1000), gradient, ids, exact=True
    )
    assert_keyed(outcome, engine)


def test_what_makes_the_terms_and_what_takes_the_sums_fuse(engine):
    def fn(gradient, ids, tied):
        return (table_gradient(gradient * 2, ids, 2000) + tied).bfloat16()

    outcome = check(engine, fn, randn(3000, 64), skewed(2000, 3000), randn(2000, 64))
    assert_keyed(outcome, engine)
    assert engine == "cpu" or len(outcome.kernels) == 1


@pytest.mark.parametrize("dim", [0, 1])
def test_gradient_of_indexing(dim, engine):
    table, ids = param(*[(900, 4, 32), (4, 900, 32)][dim]), ints(-900, 900, 40, 80)
    assert_keyed(check(engine, lambda t, i: t[i] if dim == 0 else t[:, i], table, ids), engine)


def test_gradient_of_bags(engine):
    def fn(table, ids):
        return F.embedding_bag(ids, table, mode="mean", padding_idx=3)

    assert_keyed(check(engine, fn, param(2000, 64), ints(0, 2000, 500, 7)), engine)


def test_any_number_of_terms(engine):
    table = param(2000, 64)
    more = [(skewed(2000, terms), table) for terms in (2, 2500, 3001)]
    assert_keyed(
        check(engine, F.embedding, skewed(2000, 3000), table, more=more, dynamic=True), engine
    )


def test_every_run_gives_the_same_bits(engine):
    device = engines.device_of(engine)
    gradient, ids = randn(9000, 32).to(device), skewed(500, 9000).to(device)
    compiled = torch.compile(table_gradient, backend=engines.backend(engine))
    first, *others = (compiled(gradient, ids, 500) for _ in range(3))
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("engine", ["cpu", "hosted-cuda"])
def test_a_bad_index_raises(engine):
    ids = ints(0, 2000, 3000)
    ids[-1] = 2000
    with pytest.raises(RuntimeError, match="out of"):
        torch.compile(table_gradient, backend=engines.backend(engine))(randn(3000, 64), ids, 2000)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("length", "terms"), [(200, 70), (333, 300), (1024, 33)])
def test_a_gathers_gradient_is_summed_within_each_row(length, terms, dtype, engine):
    x, positions = param(2, 260, length, dtype=dtype), ints(0, length, 2, 260, terms)
    positions[0, :9] = 5
    outcome = check(engine, lambda x, i: (x * 2).float().gather(-1, i), x, positions)
    if engine != "cpu":
        assert [k["tiling"].split(",")[0] for k in outcome.graphs[1]["kernels"]] == ["tables"]


def test_a_bad_index_within_a_row_raises():
    positions = ints(0, 100, 512, 40)
    positions[511, 39] = 100
    fn = torch.compile(
        lambda i, x: x.new_zeros(512, 100).scatter_add(1, i, x),
        backend=engines.backend("hosted-cuda"),
    )
    with pytest.raises(RuntimeError, match="out of"):
        fn(positions, torch.ones(512, 40))


def test_sorts_share_a_launch_only_while_their_workspaces_fit():
    def fn(gradient, ids):
        return [table_gradient(gradient, row, 20000) for row in ids]

    outcome = schedule(fn, torch.empty(131072, 64), torch.zeros(16, 131072, dtype=torch.int64))
    assert 1 < len(outcome.graphs[0]["timeline"]) < 8
