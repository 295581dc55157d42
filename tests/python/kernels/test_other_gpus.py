"""GPUs other than the one at hand: old, new, several, and parts of one."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import fusewire
from fusewire import _backend, _core, _torch
from fusewire._driver.graph_compiler import GraphCompiler
from fusewire._runtime import host
from fusewire._torch import cuda
from harness import engines
from harness.hosted_triton import without_a_gpu
from harness.marks import needs_gpu


def softmax(x):
    return x.softmax(-1)


def test_a_gpu_before_volta_is_refused_plainly():
    with pytest.raises(Exception, match=r"compute capability 7\.0.* this one has 6\.1"):
        engines.plan(softmax, (torch.empty(8, 8),), target=61)


def test_a_minor_version_that_nvrtc_does_not_know():
    (graph,) = engines.plan(softmax, (torch.empty(8, 800),), target=129)
    assert graph["kernels"][0]["registers"] > 0


def test_declared_memory_and_tiles_fit_in_a_block():
    def fn(x):
        return x - sum(torch.var_mean(x * k + x.abs(), 1, keepdim=True)[0] for k in range(2, 8))

    (graph,) = engines.plan(fn, (torch.empty(512, 12400, dtype=torch.float64),), target=86)
    # A tile of a whole row would leave too little for the six reductions.
    assert "staged" not in graph["kernels"][0]["tiling"]


@triton.jit
def dot_kernel(a, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows, columns, inner = tl.arange(0, M), tl.arange(0, N), tl.arange(0, K)
    left = tl.load(a + rows[:, None] * K + inner[None, :])
    right = tl.load(b + inner[:, None] * N + columns[None, :])
    tl.store(out + rows[:, None] * N + columns[None, :], tl.dot(left, right))


def plan_of_dot(architecture, m, n, k):
    def fn(a, b):
        out = a.new_empty(m, n)
        dot_kernel[(1,)](a, b, out, m, n, k, num_warps=8)
        return out

    with without_a_gpu():
        args = torch.empty(m, k).half(), torch.empty(k, n).half()
        return engines.plan(fn, args, target=architecture)


@pytest.mark.skipif(triton.__version__ < "3.7", reason="Triton itself cannot compile it")
def test_a_triton_kernel_may_not_exceed_tensor_memory():
    with pytest.raises(Exception, match="tensor memory"):
        plan_of_dot(100, 512, 256, 16)


@pytest.mark.long
def test_a_triton_kernel_may_take_all_of_a_t4s_shared_memory():
    (graph,) = plan_of_dot(75, 128, 128, 128)
    assert graph["kernels"][0]["name"] == "dot_kernel"


def test_each_gpu_of_a_graph_gets_its_own_code(monkeypatch):
    monkeypatch.setattr(torch._subclasses.fake_tensor, "init_gpu_context", lambda _: None)
    asked = []

    def device(index):
        asked.append(index)
        return engines.nvrtc_platform(("h100", "a100")[index])

    with torch._subclasses.FakeTensorMode():
        inputs = [torch.empty(8, 128256, device=f"cuda:{index}") for index in range(2)]
        module = make_fx(lambda a, b: [a.softmax(-1), b.softmax(-1)])(*inputs)
    compiler = GraphCompiler(
        _core.Options.parse("default", {}, False), host.Services(gpu_platform=device)
    )
    with fusewire.explain() as report:
        compiler.compile("inference", module, inputs)
    tilings = [kernel["tiling"] for kernel in report.to_dict()["graphs"][0]["kernels"]]
    assert set(asked) == {0, 1}
    assert ["cluster" in tiling for tiling in tilings] == [True, False]


def test_the_callers_device_is_restored_without_starting_it():
    restored = []
    services = replace(
        engines.SERVICES["hosted-cuda"], exchange_device=lambda _: 3, restore_device=restored.append
    )
    backend = lambda *given: _backend.compile_with(services, *given)  # noqa: E731
    torch.compile(softmax, backend=backend)(torch.ones(4))
    assert restored == [3]
    assert host.Services().restore_device is torch.cuda._maybe_exchange_device


def test_the_generator_of_a_device_that_is_no_gpu_of_nvidias(monkeypatch):
    generators = [object(), object()]
    monkeypatch.setattr(torch.xpu, "default_generators", generators)
    assert host.generator_of(torch.device("xpu", 1)) is generators[1]


def test_the_environment_can_forbid_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(fp32_precision="tf32"))
    assert _torch.allows_tf32()
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert not _torch.allows_tf32()


def test_a_replay_depends_on_the_choice_of_blas_and_of_sms():
    before, library = cuda.library_settings(), torch.backends.cuda.preferred_blas_library()
    try:
        other = "cublas" if "lt" in library.name.lower() else "cublaslt"
        torch.backends.cuda.preferred_blas_library(other)
        assert cuda.library_settings() != before
        torch.backends.cuda.preferred_blas_library(library)
        torch._C._set_sm_carveout_experimental(8)
        assert cuda.library_settings() != before
    finally:
        torch.backends.cuda.preferred_blas_library(library)
        torch._C._set_sm_carveout_experimental(None)
    assert cuda.library_settings() == before


@needs_gpu
@pytest.mark.parametrize("sms", [8, 32])
def test_a_green_context_is_kept_and_gets_clusters_that_fit(sms):
    def fn(x, w):
        return x.softmax(-1), (w @ w).tanh() @ w

    args = torch.randn(8, 128256, device="cuda"), torch.randn(64, 64, device="cuda")
    compiled, want = torch.compile(fn, backend="fusewire", mode="reduce-overhead"), fn(*args)
    for _ in range(3):
        compiled(*args)
    torch.cuda.synchronize()
    context = torch.cuda.green_contexts.GreenContext.create(num_sms=sms, device_id=0)
    context.set_context()
    results = [compiled(*args) for _ in range(4)]
    torch.cuda.current_stream().synchronize()
    context.pop_context()  # It raises if the context has been replaced.
    with torch.cuda.stream(context.Stream()):
        results += [compiled(*args) for _ in range(4)]
        torch.cuda.current_stream().synchronize()
    assert_close(results, [want] * 8, rtol=1e-4, atol=1e-4)
