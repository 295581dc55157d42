import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False


@pytest.fixture(params=["cpu", "hosted-cuda", pytest.param("cuda", marks=needs_gpu, id="gpu")])
def engine(request):
    """Each way to run generated code."""
    return request.param
