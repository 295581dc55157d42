"""The benchmark's workloads: they run, and the core ones are right and have no fallback."""

import pytest
import torch

import fusewire
from backends import compiled
from compare import is_accurate
from harness.checking import Outcome
from harness.marks import needs_gpu
from steps import Trial, distance, make_step, with_buffers
from suites import attention, decoding, heavy_layers, layers, memory_bound, models, zoo
from workload import built, in_float32

LIBRARY_WORK = ("mm", "convolution", "attention")
EXACT = {"error": 0.0, "tensor_error": 0.0}
OTHER_MODELS = [
    pytest.param(build, marks=pytest.mark.long)
    for build in models.WORKLOADS
    if build is not models.gqa_train
]


def first_step(work, backend):
    return make_step(work, compiled(work, backend))()


@pytest.mark.parametrize("engine", ["cpu", pytest.param("cuda", marks=needs_gpu, id="gpu")])
@pytest.mark.parametrize(
    "build", [*memory_bound.WORKLOADS, models.gqa_train, *OTHER_MODELS], ids=lambda b: b.__name__
)
def test_workload(build, engine):
    eager = first_step(built(build, engine), "eager")
    work = built(build, engine)
    with fusewire.explain() as report:
        got = first_step(work, "fusewire")
    ours, peer = distance(work, got, eager), EXACT
    if engine == "cuda" and not is_accurate(ours, peer):
        # A deep model's rounding in bfloat16 passes the fixed bounds, also in eager. Eager is then
        # the peer, and both are measured from float32.
        want = first_step(in_float32(built(build, engine)), "eager")
        ours, peer = distance(work, got, want), distance(work, eager, want)
    assert is_accurate(ours, peer), (ours, peer)
    outcome = Outcome(report.to_dict()["graphs"])
    assert outcome.kernels
    assert outcome.fallbacks == []
    for call in outcome.library_calls:
        assert any(word in call["operator"] for word in LIBRARY_WORK)


@pytest.mark.long
@pytest.mark.parametrize(
    "build",
    [b for suite in (layers, attention, decoding, heavy_layers, zoo) for b in suite.WORKLOADS],
    ids=lambda b: b.__name__,
)
def test_workload_runs_and_repeats_its_results(build):
    """A workload whose eager results are random, zero or not finite could judge no backend."""
    trial = Trial(build, "cpu")
    work = trial.from_the_start()
    errors = distance(work, with_buffers(work, first_step(work, "eager")), trial.want)
    assert is_accurate(errors, EXACT), errors
    assert all(torch.is_tensor(x) and x.numel() for group in trial.want for x in group)
