"""Marks that several tests carry."""

import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# The engines that run generated CUDA.
GPU_ENGINES = ["hosted-cuda", pytest.param("cuda", marks=needs_gpu, id="gpu")]


def mostly_long(values, every):
    """The values as parameters, of which `make test` takes one in `every`."""
    return [
        pytest.param(value, marks=[pytest.mark.long] if index % every else [])
        for index, value in enumerate(values)
    ]
