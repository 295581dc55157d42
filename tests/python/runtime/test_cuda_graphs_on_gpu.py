"""What only a real driver and PyTorch's real allocator can show of CUDA graphs."""

import gc
import threading

import pytest
import torch
import torch.nn.functional as F
from test_cuda_graphs import OFF, WIDTH, against_plain_runs, chain, same_bits
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

import fusewire
from fusewire._runtime import graph_pool
from harness.hosted_graphs import Graphs
from harness.marks import needs_gpu

pytestmark = needs_gpu


@pytest.fixture
def graphs():
    gc.collect()  # A pool that is left from another test would not count captures.
    return Graphs("cuda")


@pytest.mark.parametrize("warm_calls", [1, 4])
def test_inside_the_users_own_capture(graphs, warm_calls):
    x, w = graphs.randn(8, WIDTH), graphs.randn(WIDTH, WIDTH)
    compiled = graphs.compile(lambda x, w: F.dropout(chain(x, w)), mode="reduce-overhead")
    for _ in range(warm_calls):
        compiled(x, w)
    own = torch.cuda.CUDAGraph()
    with torch.cuda.graph(own):
        results = [compiled(x, w) for _ in range(3)]
    masks = []
    for _ in range(2):
        x.normal_()
        own.replay()
        masks.append(results[-1] != 0)
        assert_close(results[-1], 2 * chain(x, w) * masks[-1], rtol=1e-3, atol=1e-3)
    assert not torch.equal(*masks)


def test_an_input_that_is_read_beyond_its_elements_is_not_copied(graphs):
    def fn(x, w):
        return chain(x.as_strided((8, WIDTH), (WIDTH, 1)), w)

    w = graphs.randn(WIDTH, WIDTH)
    against_plain_runs(graphs, fn, [(graphs.randn(8, WIDTH)[:2], w) for _ in range(5)])


def test_streams_do_not_share_a_pool(graphs):
    compiled, w = graphs.compile(lambda x, w: chain(x, w, 16)), graphs.randn(WIDTH, WIDTH)
    xs = [graphs.randn(8, WIDTH) for _ in range(2)]
    want = [compiled(x, w) for x in xs]
    streams = [torch.cuda.Stream() for _ in xs]
    torch.cuda.synchronize()
    got = []
    for _ in range(50):
        for x, stream in zip(xs, streams, strict=True):
            with torch.cuda.stream(stream):
                got.append(compiled(x, w))
    torch.cuda.synchronize()
    same_bits(got, want * 50)
    assert graphs.captures == 2


def test_other_threads_go_on_working_during_captures(graphs):
    is_done, errors = threading.Event(), []

    def bystander():
        while not is_done.wait(0.0005):
            try:
                torch.randn(100, device="cuda").sum().item()
                torch.cuda.synchronize()
            except RuntimeError as error:
                errors.append(error)

    thread = threading.Thread(target=bystander)
    thread.start()
    w = graphs.randn(WIDTH, WIDTH)
    calls = [(graphs.randn(rows, WIDTH), w) for rows in range(97, 127) for _ in range(10)]
    try:
        against_plain_runs(graphs, chain, calls, dynamic=True)
    finally:
        is_done.set()
        thread.join()
    assert (errors, graphs.failures) == ([], 0)
    assert graphs.captures > 20


def test_work_on_the_cpu_and_copies_are_cuts(graphs):
    def fn(x, w, scale):
        y = chain(x, w) * scale
        return chain(y.cpu().cumsum(0).cuda(), w)

    w = graphs.randn(WIDTH, WIDTH)
    with fusewire.explain() as report:
        against_plain_runs(
            graphs, fn, [(graphs.randn(8, WIDTH), w, torch.rand(())) for _ in range(5)]
        )
    assert {cut["reason"] for cut in report.to_dict()["graphs"][-1]["cuts"]} == {
        "cpu",
        "device_copy",
    }
    assert (graphs.captures, graphs.failures) == (2, 0)


@pytest.mark.parametrize("backend", ["FLASH", "EFFICIENT", "CUDNN"])
def test_attention_and_convolution_in_training(graphs, backend):
    def fn(x, kernel):
        for _ in range(3):
            x = F.conv2d(F.scaled_dot_product_attention(x, x.cos(), x), kernel, padding=1).tanh()
        return x

    kernel = (graphs.randn(8, 8, 3, 3) / 8).bfloat16().requires_grad_()
    compiled, plain = graphs.compile(fn), graphs.compile(lambda *args: fn(*args), options=OFF)
    for _ in range(6):
        x = graphs.randn(2, 8, 32, 64).bfloat16().requires_grad_()
        with sdpa_kernel(getattr(SDPBackend, f"{backend}_ATTENTION")):
            got, want = (
                torch.autograd.grad(f(x, kernel).sum(), (x, kernel)) for f in (compiled, plain)
            )
        assert_close(got, want)
    assert graphs.captures >= 2
    assert graphs.failures == 0


def test_a_change_of_the_libraries_settings_is_followed(graphs):
    def fn(x, kernel):
        for _ in range(4):
            x = F.conv2d(x, kernel, padding=1).tanh()
        return x

    x, kernel = graphs.randn(2, 64, 16, 16), graphs.randn(64, 64, 3, 3) / 24
    compiled, plain = graphs.compile(fn), graphs.compile(lambda *args: fn(*args), options=OFF)
    for allows_tf32 in (True, False):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allows_tf32):
            for _ in range(3):
                same_bits(compiled(x, kernel), plain(x, kernel))
    assert graphs.captures == 2


def test_freed_workspaces_and_caches_do_no_harm(graphs):
    x, w = graphs.randn(8, 4096), graphs.randn(4096, 4096) / 64
    compiled = graphs.compile(lambda x, w: torch.addmm(x[0], x, w) @ w @ w, mode="reduce-overhead")
    want, *_ = (compiled(x, w) for _ in range(3))
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    others = [torch.zeros(32 << 20, dtype=torch.uint8, device="cuda") for _ in range(4)]
    same_bits(compiled(x, w), want)
    assert not any(other.any() for other in others)
    assert graphs.captures == 1


def test_the_pool_goes_with_the_last_graph(graphs):
    def reserved_after(rows):
        compiled = graphs.compile(chain, mode="reduce-overhead", dynamic=False)
        x, w = graphs.randn(rows, WIDTH), graphs.randn(WIDTH, WIDTH)
        for _ in range(6):
            compiled(x, w)
        del compiled, x, w
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    assert reserved_after(8) >= reserved_after(1 << 20)
    assert graphs.captures >= 2


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_running_out_of_memory(graphs, mode):
    compiled = graphs.compile(chain, mode=mode, dynamic=True)
    w, small, large = (
        graphs.randn(WIDTH, WIDTH),
        graphs.randn(9, WIDTH),
        graphs.randn(1 << 21, WIDTH),
    )
    want = compiled(small, w), compiled(large, w).cpu()
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 200 * 2**20) / total)
    try:
        for _ in range(4):
            with pytest.raises(torch.OutOfMemoryError):
                compiled(large, w)
            same_bits(compiled(small, w), want[0])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    for _ in range(4):
        same_bits(compiled(large, w).cpu(), want[1])


def test_a_model_whose_gradients_would_fill_the_pool(graphs):
    layers = [
        torch.nn.TransformerEncoderLayer(768, 12, 3072, 0.0, batch_first=True) for _ in range(4)
    ]
    model = torch.nn.Sequential(*layers).to("cuda", torch.bfloat16)
    batches = graphs.randn(6, 1, 64, 768).bfloat16()

    def trained(options):
        compiled = graphs.compile(lambda x: model(x).float().sin().sum(), options=options)
        return [torch.autograd.grad(compiled(x), list(model.parameters())) for x in batches]

    assert_close(trained({}), trained(OFF))
    assert graphs.captures > 0
    assert graphs.failures == 0
    torch.cuda.empty_cache()
    # Where an earlier test has freed cuBLAS's workspaces, they lie idle in a pool of their own.
    others = ((0, 0), graph_pool._workspaces[torch.cuda.current_device()].pool.id)
    pools = [s for s in torch.cuda.memory_snapshot() if s["segment_pool_id"] not in others]
    assert sum(s["total_size"] for s in pools if s["allocated_size"] == 0) <= 64 << 20
