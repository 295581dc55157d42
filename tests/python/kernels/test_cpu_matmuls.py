"""Matmuls of a few rows on a CPU, which are generated as reductions."""

import pytest
import torch
import torch.nn.functional as F

from harness.checking import check, param, randn
from suites.decoding import Int4Linear, Int8Linear


@pytest.mark.parametrize(
    ("rows", "dtype"), [(1, torch.float32), (8, torch.float32), (3, torch.bfloat16)], ids=str
)
@pytest.mark.parametrize("layer", [Int8Linear, Int4Linear])
def test_quantised_weights_are_never_stored_unpacked(layer, rows, dtype):
    outcome = check("cpu", layer(384, 203).to(dtype), randn(rows, 384, dtype=dtype))
    assert (len(outcome.kernels), outcome.library_calls) == (1, [])
    assert outcome.graphs[0]["peak_bytes"] <= rows * 203 * 4


@pytest.mark.parametrize("engine", ["cpu", "cpu-128"])
def test_any_layout_and_its_gradients(engine):
    def fn(x, w, bias, batch):
        return (
            F.gelu(F.linear(x, w, bias)),
            x[:2] @ w.t().contiguous(),
            batch @ x.t()[None].expand(2, -1, -1),
        )

    outcome = check(engine, fn, param(5, 301), param(257, 301), param(257), param(2, 260, 301))
    assert len(outcome.graphs[0]["library_calls"]) < 3


def test_rows_share_their_loads():
    outcome = check("cpu", lambda x, w: x @ w.t(), randn(4, 256), randn(512, 256))
    assert outcome.kernels[0]["code"].count("fw::merge_lanes") == 4


def test_the_length_of_the_sum_may_vary():
    more = [(randn(2, k), randn(k, n)) for k, n in ((300, 500), (3, 2), (1025, 77))]
    check("cpu", lambda x, w: (x @ w).relu(), randn(2, 256), randn(256, 400), more=more)


@pytest.mark.parametrize(("m", "k", "n"), [(9, 256, 256), (4, 255, 512), (4, 256, 255)])
def test_others_stay_with_the_library(m, k, n):
    (call,) = check("cpu", lambda x, w: (x @ w).relu(), randn(m, k), randn(k, n)).library_calls
    assert "not a few rows times a large matrix" in call["reason"]
