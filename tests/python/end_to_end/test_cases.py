"""The programs of tests/cases, through their own checker."""

from argparse import Namespace

import pytest
import torch

import fusewire
import fusion
import reported
import run_cases
import semantics
from harness import engines
from harness.checking import Outcome
from harness.marks import needs_gpu


@pytest.mark.parametrize(
    "engine", ["cpu", "hosted-cuda", "interpreter", pytest.param("cuda", marks=needs_gpu, id="gpu")]
)
@pytest.mark.parametrize("build", semantics.CASES + fusion.CASES, ids=lambda b: b.__name__)
def test_case(build, engine):
    if build is semantics.write_window_at_item_bounds and torch.__version__ < "2.12":
        pytest.skip("torch 2.11 cannot trace it")
    if build is semantics.std_of_extreme_magnitudes and engine == "hosted-cuda":
        pytest.skip("eager works in float on a GPU, and the reference runs on the CPU, in double")
    settings = Namespace(
        backend=engines.backend(engine),
        device=engines.device_of(engine),
        options=None,
        launches=False,
    )
    with fusewire.explain() as report:
        run_cases.check(build, settings)
    fallbacks = set(Outcome(report.to_dict()["graphs"]).fallbacks)
    assert build is semantics.complex_view_keeps_buffer_live or fallbacks <= {
        "aten.nonzero.default"
    }


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu, id="gpu")])
@pytest.mark.parametrize("build", reported.CASES, ids=lambda b: b.__name__)
def test_reported_case(build, device, request):
    """By the backend's name, since the cache has a part in some."""
    if build is reported.clamp_int32_by_wide_bound and torch.__version__ < "2.12":
        pytest.skip("eager 2.11 refuses it")
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    run_cases.check(
        build, Namespace(backend="fusewire", device=device, options=None, launches=False)
    )
