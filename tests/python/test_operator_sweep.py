"""PyTorch's operator database: a seeded slice of it, or with --whole-sweep all of it."""

import random

import pytest
import torch

import operator_sweep as sweep

SLICE_OF_OPERATORS = 120
SLICE_OF_SAMPLES = 4
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ENGINES = ["cuda"] if DEVICE == "cuda" else ["cpu", "hosted-cuda"]


def pytest_generate_tests(metafunc):
    pairs = [
        pytest.param(op, dtype, id=f"{sweep.name_of(op)}-{str(dtype)[6:]}")
        for op in sweep.database.op_db
        for dtype in sweep.DTYPES
        if op.supports_dtype(dtype, DEVICE)
    ]
    if not metafunc.config.getoption("--whole-sweep"):
        pairs = random.Random(0).sample(pairs, SLICE_OF_OPERATORS)
    metafunc.parametrize(("op", "dtype"), pairs)


def test_operator(op, dtype, request):
    samples = sweep.samples_of(op, dtype, DEVICE)
    if not request.config.getoption("--whole-sweep"):
        samples = random.Random(0).sample(samples, min(SLICE_OF_SAMPLES, len(samples)))
    faults = sweep.failures(op, samples, ENGINES)
    assert not faults, f"{len(faults)} of {len(samples)} samples:\n" + "\n".join(faults[:3])
