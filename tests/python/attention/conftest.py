import pytest

from harness.marks import needs_gpu


@pytest.fixture(
    params=["cpu", "hosted-sm80", "hosted-sm90", pytest.param("cuda", marks=needs_gpu, id="gpu")]
)
def engine(request):
    """The hosted GPUs have two SMs, so that their blocks take several items."""
    return request.param
