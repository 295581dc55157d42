"""Users' Triton kernels in compiled graphs: how they run, and what is copied for them."""

from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import fusewire
import run_cases
import user_kernels
from fusewire import _triton
from harness import engines
from harness.checking import Outcome, check, ints, param, randn
from harness.hosted_triton import planned
from harness.marks import needs_gpu
from programs import triton_kernels as kernels
from programs.triton_kernels import below_peak, copied, pair, scale_


@pytest.mark.parametrize("build", user_kernels.CASES, ids=lambda b: b.__name__)
def test_case(build, triton_engine):
    device = engines.device_of(triton_engine)
    settings = Namespace(
        backend=engines.backend(triton_engine), device=device, options=None, launches=False
    )
    with fusewire.explain() as report:
        run_cases.check(build, settings)
    outcome = Outcome(report.to_dict()["graphs"])
    assert outcome.fallbacks == []
    assert len(outcome.kernels) == (build(device).launches or len(outcome.kernels))


def test_a_kernel_alone_is_one_launch_of_the_users_own_code(triton_engine):
    outcome = check(triton_engine, copied, randn(100), exact=True)
    assert [(k["name"], k["tiling"]) for k in outcome.kernels] == [("copy_kernel", "Triton")]


def test_empty_tensors(triton_engine):
    def fn(x, y):
        return scale_(copied(x + 1)) * 2, copied(y)

    check(triton_engine, fn, randn(0, 3), randn(3), exact=True)


def test_arguments_of_every_kind(triton_engine):
    @triton.jit
    def kernel(
        x, nothing, out, strides, flag, big, wide: tl.float64, op: tl.constexpr, one, step=2
    ):
        at = tl.program_id(0) * strides[0] + tl.program_id(1) * strides[1] + tl.program_id(2) * one
        value = tl.load(x + at) * wide + (big % 7) * step
        if nothing is None and op == "negate" and flag:
            value = -value
        tl.store(out + at, value)

    def fn(x):
        out = torch.empty_like(x)
        kernel[(2, 3, 4)](x, None, out, (12, 4), True, 2**40, 0.1, "negate", 1, 2, num_warps=1)
        return out

    check(triton_engine, fn, randn(2, 3, 4, dtype=torch.float64), exact=True)
    planned(fn, randn(2, 3, 4, dtype=torch.float64))


def test_numbers_that_come_from_data(triton_engine):
    def fn(x, factor, count):
        n = count.item()
        torch._check(n >= 0)
        y = x + 1
        kernels.scale_kernel[(triton.cdiv(n, 64),)](y, factor.item(), n, BLOCK=64)
        return y.abs()

    calls = [(randn(200), torch.tensor(1.5), torch.tensor(n)) for n in (70, 0, 1, 192)]
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        check(triton_engine, fn, *calls[0], more=calls[1:], exact=True)


def test_unaligned_pointers_and_changing_sizes(triton_engine):
    base = randn(300)
    calls = [(base[start:end],) for start, end in [(0, 128), (1, 129), (4, 21), (3, 300)]]
    outcome = check(
        triton_engine,
        lambda x: copied(x).neg(),
        *calls[0],
        more=calls[1:],
        dynamic=True,
        exact=True,
    )
    assert outcome.tilings == ["Triton, epilogue on out"]


def test_heuristics_under_autotuning(triton_engine):
    @triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64}, 2)], ["count"])
    @triton.heuristics({"EVEN": lambda given: given["count"] % given["BLOCK"] == 0})
    @triton.jit
    def kernel(x, out, count, BLOCK: tl.constexpr, EVEN: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        live = None if EVEN else at < count
        tl.store(out + at, tl.load(x + at, mask=live) + 1, mask=live)

    def fn(x):
        out = torch.empty_like(x)
        kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel())
        return out * 2

    assert check(triton_engine, fn, randn(96), exact=True).tilings == ["Triton, epilogue on out"]


def test_timing_configs_leaves_no_trace_in_the_data(triton_engine):
    @triton.jit
    def kernel(x, count, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK < 256)
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(x + at, 1.0, mask=at < count)

    configs = [triton.Config({"BLOCK": size}) for size in (32, 256, 64)]
    tuned = triton.autotune(configs, ["count"], restore_value=["x"])(kernel)

    def fn(x):
        tuned[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, x.numel())

    check(
        triton_engine, fn, randn(100), more=[(randn(100),), (randn(70),)], dynamic=True, exact=True
    )


@torch.library.triton_op("fusewire_tests::tripled", mutates_args=())
def tripled(x: torch.Tensor) -> torch.Tensor:
    out = x.clone(memory_format=torch.contiguous_format)
    grid = (triton.cdiv(x.numel(), 64),)
    torch.library.wrap_triton(kernels.scale_kernel)[grid](out, 3.0, x.numel(), BLOCK=64)
    return out


tripled.register_autograd(lambda _, gradient: tripled(gradient))


def test_triton_op_in_a_forward_and_a_backward(triton_engine):
    outcome = check(triton_engine, lambda x: tripled(x * 2).sin(), param(5, 30))
    assert [len(graph["kernels"]) for graph in outcome.graphs] == [1, 1]


def test_a_mask_that_the_backward_needs_does_not_keep_an_epilogue_out():
    graphs = planned(lambda x: torch.nn.functional.dropout(tripled(x).relu()), param(1024, 1024))
    assert [len(graph["kernels"]) for graph in graphs] == [1, 1]


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_autograd_function(is_checkpointed, triton_engine):
    class Tripled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return scale_(copied(x))

        @staticmethod
        def backward(ctx, gradient):
            return scale_(copied(gradient.contiguous()))

    def block(x, w):
        return Tripled.apply(x @ w).tanh() @ w

    def fn(x, w):
        if not is_checkpointed:
            return block(x, w)
        return torch.utils.checkpoint.checkpoint(block, x, w, use_reentrant=False)

    check(triton_engine, fn, param(8, 16), param(16, 16))


def test_equal_fills_stay_apart_in_training(triton_engine):
    def fn(x, w):
        first, second = pair(x, torch.zeros_like(x), torch.zeros_like(x))
        ones, more = torch.ones_like(x), torch.ones_like(x)
        kernels.copy_kernel[(1,)](x, more, 5, BLOCK=64)
        return (first + 2 * second + ones + 3 * more) * w

    check(triton_engine, fn, randn(32), param(32))


def test_a_kernel_in_a_branch(triton_engine):
    def fn(x):
        return torch.cond(x.sum() > 0, lambda x: copied(x) + 1, lambda x: x - 1, (x,))

    check(triton_engine, fn, randn(70).abs(), more=[(-randn(70).abs(),)], exact=True)


def test_slices_of_one_output_are_written_where_they_lie(triton_engine):
    def fn(a, b):
        out = a.new_empty(2, 6, 70)
        below_peak(a, out[1, :, :30])
        below_peak(b, out[1, :, 30:])
        kernels.copy_kernel[(7,)](torch.cat([a, b], 1), out[0], 420, BLOCK=64)
        return out

    outcome = check(triton_engine, fn, randn(6, 30), randn(6, 40), exact=True)
    assert len(outcome.kernels) == 3


def test_two_outputs_on_one_buffer(triton_engine):
    def fn(x):
        out = x.new_empty(2, 32)
        pair(x, out[0], out[1])
        return out

    assert len(check(triton_engine, fn, randn(32), exact=True).kernels) == 1


def test_an_input_is_changed_in_place(triton_engine):
    def fn(x, y):
        scale_(scale_(x))
        scale_(y[1])

    assert check(triton_engine, fn, randn(100), randn(3, 50), exact=True).tilings == ["Triton"] * 3


def test_a_kernel_that_works_in_place_needs_no_clone(triton_engine):
    def fn(x, w):
        y = x @ w
        return scale_(y.clone()), y, scale_(x @ w.T)

    outcome = check(triton_engine, fn, randn(8, 8), randn(8, 8))
    assert sorted(outcome.tilings) == ["Triton", "Triton, prologue on x"]


def test_a_kernel_that_reads_its_own_results_keeps_its_memory(triton_engine):
    def fn(x):
        y = x * 2
        kernels.running_kernel[(1,)](y, 128, BLOCK=32)
        return y + 1

    outcome = check(triton_engine, fn, randn(128), exact=True)
    assert "prologue" not in " ".join(outcome.tilings)


def test_what_tracing_takes_for_written_is_not_cloned(triton_engine):
    def fn(x):
        out = torch.empty_like(x)
        kernels.assembly_kernel[(2,)](x, out, BLOCK=16)
        return out, x.sum()

    outcome = check(triton_engine, fn, randn(32))
    assert len(outcome.kernels) == 2


def test_nor_is_it_if_the_caller_gets_it_too(triton_engine):
    def fn(x, w):
        y, out = x @ w, torch.empty_like(x)
        kernels.assembly_kernel[(2,)](y, out, BLOCK=16)
        kernels.assembly_kernel[(2,)](x, out, BLOCK=16)
        return out + 1, y, x

    outcome = check(triton_engine, fn, randn(4, 8), randn(8, 8))
    assert all(tiling.startswith("Triton") for tiling in outcome.tilings)


def test_descriptors_made_in_the_kernel(triton_engine):
    def fn(x):
        out = torch.empty_like(x)
        kernels.descriptor_kernel[kernels.tiles_of(x)](x, out, *x.shape, TILE=16)
        return out + 1

    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.uint8, device="cuda"))
    outcome = check(triton_engine, fn, randn(40, 24), exact=True)
    assert outcome.tilings == ["Triton, epilogue on out"]
    assert [a["kind"] for a in outcome.kernels[0]["accesses"]] == ["read", "write"]
    planned(fn, randn(40, 24))


def doubled_through_descriptors(x):
    out = torch.empty_like(x)
    tiles = [TensorDescriptor.from_tensor(t, [16, 16]) for t in (x, out)]
    kernels.double_tile[kernels.tiles_of(x)](*tiles, TILE=16)
    return out


@pytest.mark.parametrize("then", [lambda x: x, torch.abs], ids=["alone", "fused"])
def test_descriptors_made_on_the_host(then, triton_engine):
    def fn(x):
        return then(doubled_through_descriptors(x))

    assert len(check(triton_engine, fn, randn(40, 24), exact=True).kernels) == 1
    planned(fn, randn(40, 24))


def test_descriptors_as_the_first_work_of_a_thread(triton_engine):
    compiled = torch.compile(doubled_through_descriptors, backend=engines.backend(triton_engine))
    x = randn(40, 24).to(engines.device_of(triton_engine))
    compiled(x)
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(compiled, x).result(), 2 * x)


def test_a_pointer_that_is_chosen_at_run_time(triton_engine):
    def fn(x):
        even, odd = torch.empty_like(x), torch.empty_like(x)
        kernels.either_kernel[(4,)](x, even, odd, BLOCK=16)
        return even * odd

    outcome = check(triton_engine, fn, randn(32), exact=True)
    written = [(a["argument"], a["index"]) for a in outcome.kernels[0]["accesses"][1:]]
    assert written == [("even", "unknown"), ("odd", "unknown")]


def test_ir_that_does_not_parse_runs_unfused(triton_engine, monkeypatch):
    config = fusewire._importer.user_kernels.KernelConfig
    monkeypatch.setattr(
        fusewire._importer.user_kernels,
        "KernelConfig",
        lambda text, *rest: config("!" + text, *rest),
    )
    outcome = check(triton_engine, lambda x: copied(x) + 1, randn(100), exact=True)
    assert "not understood: line 1" in outcome.tilings[0]
    assert [r["reason"] for r in outcome.graphs[0]["refusals"]] == ["not_understood"]


def test_a_splice_that_triton_refuses_runs_unfused(triton_engine, monkeypatch):
    compiler = engines.SERVICES[triton_engine].triton_compiler or _triton.Compiler
    monkeypatch.setattr(compiler, "from_ir", lambda *_: "too new")
    outcome = check(triton_engine, lambda x: copied(x) + 1, randn(100), exact=True)
    assert [r["reason"] for r in outcome.graphs[0]["refusals"]] == ["not_built"]


def test_an_error_in_the_kernel_is_tritons_own(triton_engine):
    @triton.jit
    def kernel(x):
        tl.store(x + tl.arange(0, 3), 1.0)

    def fn(x):
        kernel[(1,)](x)

    x = torch.zeros(3, device=engines.device_of(triton_engine))
    with pytest.raises(Exception, match="power of 2"):
        torch.compile(fn, backend=engines.backend(triton_engine))(x)


def test_a_kernel_with_a_hook_runs_through_pytorch(triton_engine):
    kernel = triton.jit(kernels.copy_kernel.fn)
    kernel.add_pre_run_hook(lambda *args, **kwargs: None)

    def fn(x):
        out = torch.empty_like(x)
        kernel[(1,)](x, out, 10, BLOCK=16)
        return out + 1

    check(triton_engine, fn, randn(10), exact=True, fallbacks=["triton_kernel_wrapper_functional"])


def test_the_report_shows_the_accesses(triton_engine):
    def fn(x, places):
        out = torch.empty_like(x)
        kernels.gather_kernel[(2,)](x * 2, places, out, BLOCK=16)
        return out.cumsum(0)

    with fusewire.explain() as report:
        check(triton_engine, fn, randn(32), ints(0, 32, 32))
    for line in [
        "read places[16*pid0 + lane0]",
        "read x[unknown]",
        "write out[16*pid0 + lane0]; each element once",
        "accesses to that tensor are not understood",
        "the neighbour reduces, scans",
    ]:
        assert line in str(report)


@needs_gpu
def test_capture_in_a_cuda_graph_and_calls_from_threads():
    compiled = torch.compile(user_kernels.autotuned_dynamic("cuda").fn, backend="fusewire")
    a, b = torch.randn(2, 1000, device="cuda")
    with ThreadPoolExecutor(2) as threads:
        compiled(a, b)
        results = list(threads.map(lambda _: compiled(a, b), range(8)))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results.append(compiled(a, b))
    graph.replay()
    for result in results:
        torch.testing.assert_close(result, (0.25 * a + b).relu())
