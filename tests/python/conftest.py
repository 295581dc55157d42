import pytest
import torch

torch.backends.cudnn.allow_tf32 = False
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def pytest_addoption(parser):
    parser.addoption("--engines", help="run only these engines, comma-separated; see engines.py")
    parser.addoption("--networks", type=int, default=6, help="random networks to train")
    parser.addoption("--whole-sweep", action="store_true", help="every sample of every operator")
    parser.addoption("--sweep-slice", type=int, default=80, help="cases in the sweep's slice")


def pytest_collection_modifyitems(config, items):
    if chosen := config.getoption("--engines"):
        wanted = [None, *chosen.split(",")]
        items[:] = [item for item in items if engine_of(item) in wanted]


def engine_of(item):
    return item.callspec.params.get("engine") if hasattr(item, "callspec") else None


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "hosted-cuda", pytest.param("cuda", marks=needs_gpu, id="gpu")])
def engine(request):
    """Each way to run generated code."""
    return request.param
