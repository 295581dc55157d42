"""Marks that several tests carry."""

import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# The engines that run generated CUDA.
GPU_ENGINES = ["hosted-cuda", pytest.param("cuda", marks=needs_gpu, id="gpu")]
