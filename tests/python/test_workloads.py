"""The benchmark's workloads: right, and with no fallback."""

import pytest
import torch

import fusewire
import measure
from checking import Outcome
from conftest import needs_gpu
from suites import kernels, models
from workload import Target

LIBRARY_WORK = ("mm", "convolution", "attention")
OTHER_MODELS = [
    pytest.param(build, marks=pytest.mark.long)
    for build in models.WORKLOADS
    if build is not models.gqa_train
]


@pytest.mark.parametrize("engine", ["cpu", pytest.param("cuda", marks=needs_gpu, id="gpu")])
@pytest.mark.parametrize(
    "build", [*kernels.WORKLOADS, models.gqa_train, *OTHER_MODELS], ids=lambda b: b.__name__
)
def test_workload(build, engine):
    def first_step(backend):
        torch.manual_seed(0)
        with torch.device(engine):
            work = build(Target(engine))
        return work, measure.make_step(work, measure.compiled(work, backend))()

    _, want = first_step("eager")
    with fusewire.explain() as report:
        work, got = first_step("fusewire")
    error, tensor_error = measure.distance(work, got, want)
    if engine == "cpu":  # In bfloat16 the bounds depend on a peer's error: see compare.py.
        assert error <= 0.01
        assert tensor_error <= 0.1
    outcome = Outcome(report.to_dict()["graphs"])
    assert outcome.kernels
    assert outcome.fallbacks == []
    for call in outcome.library_calls:
        assert any(word in call["operator"] for word in LIBRARY_WORK)
