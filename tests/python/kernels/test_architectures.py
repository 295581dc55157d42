"""The benchmarks' kernels compile for every architecture in the table of targets."""

import pytest

from fusewire import _core
from harness import engines
from harness.marks import mostly_long
from harness.planning import GpuSized, schedule
from kernel_records.hollow import Hollow
from suites import matmuls, memory_bound, models

CARDS = _core.Target.card_names()


def test_there_is_a_card_for_each_architecture():
    architectures = [_core.Target.card(name).architecture for name in CARDS]
    assert architectures == [75, 80, 86, 89, 90, 100, 120]


@pytest.mark.parametrize(
    "build",
    [
        *mostly_long([*memory_bound.WORKLOADS, *matmuls.WORKLOADS], 4),
        *(pytest.param(build, marks=pytest.mark.long) for build in models.WORKLOADS),
    ],
    ids=lambda build: build.__name__,
)
def test_a_benchmark_compiles_for_every_card(build, monkeypatch):
    """It is traced once. Matmuls are generated wherever they can be, so that those compile too."""
    compile_graph, requests = _core.compile, []
    monkeypatch.setattr(
        _core, "compile", lambda *given: requests.append(given) or compile_graph(*given)
    )
    with Hollow():
        work = build(GpuSized("cpu"))
    schedule(work.fn, *work.args, dynamic=False, options={"generate_products": True})
    assert requests
    for card in CARDS:
        platform = engines.nvrtc_platform(card)
        reports = [compile_graph(*given[:4], platform, *given[5:]).report() for given in requests]
        kernels = [kernel for report in reports for kernel in report["kernels"]]
        assert kernels
        assert all(kernel["registers"] > 0 for kernel in kernels), card


def plan_of_gated_projection(card, rows=None):
    work = matmuls.gated_projection(GpuSized("cpu"))
    x, *weights = work.args
    return schedule(work.fn, x[:rows], *weights, target=card, dynamic=False)


@pytest.mark.parametrize(
    ("card", "rows"),
    [*((card, 16) for card in CARDS[1:]), *((card, None) for card in CARDS[1:] if card != "b200")],
)
def test_the_gated_projection_is_one_kernel(card, rows):
    outcome = plan_of_gated_projection(card, rows)
    assert (len(outcome.kernels), outcome.library_calls) == (1, [])
    assert outcome.kernels[0]["spilled_bytes"] == 0


def test_sm_100_leaves_a_compute_bound_one_to_the_library():
    """Only tcgen05 reaches that GPU's peak, and our kernel has mma.sync."""
    calls = plan_of_gated_projection("b200").library_calls
    assert ["would take longer" in call["reason"] for call in calls] == [True, True]
