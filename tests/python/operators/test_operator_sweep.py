"""PyTorch's operator database.

With --whole-sweep: every sample, in three dtypes. Otherwise a seeded slice, which also has the
other dtypes, tensors with gaps and symbolic sizes.
"""

import random

import pytest
import torch

from harness import operator_sweep as sweep

MAIN_DTYPES = [torch.float32, torch.bfloat16, torch.int64]
OTHER_DTYPES = [torch.float16, torch.float64, torch.int32, torch.int8, torch.uint8, torch.bool]
SAMPLES_IN_A_SLICE = 4
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ENGINES = ["cuda"] if DEVICE == "cuda" else ["cpu", "hosted-cuda"]


def pytest_generate_tests(metafunc):
    is_whole = metafunc.config.getoption("--whole-sweep")
    cases = [
        pytest.param(op, dtype, form, id=f"{sweep.name_of(op)}-{str(dtype)[6:]}-{form}")
        for op in sweep.database.op_db
        for dtype in MAIN_DTYPES + OTHER_DTYPES * (not is_whole)
        for form in ["plain"] + ["gaps", "symbolic"] * (not is_whole)
        if op.supports_dtype(dtype, DEVICE)
    ]
    if not is_whole:
        random.Random(0).shuffle(cases)
        cases = cases[: metafunc.config.getoption("--sweep-slice")]
    metafunc.parametrize(("op", "dtype", "form"), cases)


def test_operator(op, dtype, form, request):
    samples = sweep.samples_of(op, dtype, DEVICE)
    if not request.config.getoption("--whole-sweep"):
        chooser = random.Random(request.node.name)
        samples = chooser.sample(samples, min(SAMPLES_IN_A_SLICE, len(samples)))
    if form == "gaps":
        samples = [sweep.with_gaps(sample) for sample in samples]
    faults = sweep.failures(op, samples, ENGINES, dynamic=form == "symbolic")
    assert not faults, f"{len(faults)} of {len(samples)} samples:\n" + "\n".join(faults[:3])
