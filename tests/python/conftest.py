import contextlib

import pytest
import torch

from harness.marks import needs_gpu

torch.backends.cudnn.allow_tf32 = False


def pytest_addoption(parser):
    parser.addoption(
        "--engines", help="run only these engines, comma-separated; see harness/engines.py"
    )
    parser.addoption("--networks", type=int, default=6, help="random networks to train")
    parser.addoption("--triton-kernels", type=int, default=16, help="random kernels and programs")
    parser.addoption("--whole-sweep", action="store_true", help="every sample of every operator")
    parser.addoption("--sweep-slice", type=int, default=40, help="cases in the sweep's slice")


def pytest_generate_tests(metafunc):
    if "triton_seed" in metafunc.fixturenames:
        seeds = set(range(metafunc.config.getoption("--triton-kernels")))
        seeds.add(833)  # Flat lanes as wide as the matrix, stored backwards, with a ragged end.
        seeds.add(1284)  # A persistent grouped order with as many programs as a band has tiles.
        metafunc.parametrize("triton_seed", sorted(seeds))


def pytest_collection_modifyitems(config, items):
    if chosen := config.getoption("--engines"):
        wanted = [None, *chosen.split(",")]
        items[:] = [item for item in items if engine_of(item) in wanted]


def engine_of(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return params.get("engine", params.get("triton_engine"))


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSEWIRE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
    # Dynamo's own change of this for dynamic=True can outlast a call from several threads.
    with torch._dynamo.config.patch(assume_static_by_default=True):
        yield


@pytest.fixture(params=["cpu", "hosted-cuda", pytest.param("cuda", marks=needs_gpu, id="gpu")])
def engine(request):
    """Each way to run generated code."""
    return request.param


@pytest.fixture(params=["hosted-triton", pytest.param("cuda", marks=needs_gpu, id="gpu")])
def triton_engine(request):
    """Each way to run a Triton kernel."""
    from harness.hosted_triton import without_a_gpu

    with without_a_gpu() if request.param != "cuda" else contextlib.nullcontext():
        yield request.param
