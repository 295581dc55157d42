"""Generated FP8 matmuls."""

import pytest
import torch
import torch.nn.functional as F

from fuzzers import scaled
from fuzzers.scaled import E4M3, E5M2, powers_of_two
from harness.checking import check
from harness.marks import needs_gpu
from harness.planning import GpuSized, schedule
from programs.matmul_programs import quarters
from suites import heavy_layers

GENERATED = {"generate_products": True}
needs_reference = pytest.mark.skipif(
    torch.__version__ < "2.12", reason="eager cannot scale rows on a CPU"
)
AMPERE = pytest.param("hosted-sm80", marks=needs_reference)
HOPPER = [
    pytest.param("hosted-sm90", marks=needs_reference),
    pytest.param("cuda", marks=needs_gpu, id="gpu"),
]


def linear(x, w, x_scale, w_scale, **settings):
    return torch._scaled_mm(x, w.T, x_scale, w_scale, out_dtype=torch.bfloat16, **settings)


def operands(m, n, k, left=E4M3):
    x, w = quarters(m, k, dtype=left), quarters(n, k, dtype=E4M3)
    return x, w, powers_of_two(m, 1), powers_of_two(1, n)


@pytest.mark.parametrize("engine", HOPPER)
@pytest.mark.parametrize("is_rough", [False, True])
def test_a_gate_on_tensor_cores(engine, is_rough):
    def fn(*given):
        gate, values = linear(*given, use_fast_accum=is_rough).chunk(2, -1)
        return gate.relu() * values

    outcome = check(engine, fn, *operands(300, 288, 400, E5M2), exact=True, options=GENERATED)
    (kernel,) = outcome.kernels
    assert "FP8" in kernel["tiling"]
    assert ("promoted_matmul" in kernel["code"]) != is_rough


@pytest.mark.parametrize("engine", [AMPERE, *HOPPER])
def test_every_number_of_both_types(engine):
    numbers = torch.arange(256, dtype=torch.uint8)
    for dtype in (E4M3, E5M2):
        x = numbers.view(dtype).float()[:, None] * torch.eye(1, 128)
        x = x.where(torch.arange(128) == 0, 0).to(dtype)
        w = torch.eye(1, 128).expand(64, -1).to(E4M3).contiguous()
        one = torch.ones(())
        assert check(engine, linear, x, w, one, one, exact=True, options=GENERATED).kernels


@needs_reference
@pytest.mark.parametrize("rows", [1, 8])
def test_few_rows_are_streamed(rows):
    given = operands(rows, 4096, 4096)
    assert "streamed" in schedule(lambda *given: F.silu(linear(*given)), *given).tilings[0]
    check("hosted-cuda", linear, *operands(rows, 272, 512), exact=True, options=GENERATED)


@pytest.mark.parametrize("engine", HOPPER)
def test_the_public_function(engine):
    def fn(x, w, x_scale, w_scale, bias):
        rows = F.ScalingType.RowWise
        return F.scaled_mm(x, w.T, x_scale, rows, w_scale, rows, bias=bias).relu()

    torch.compiler.allow_in_graph(torch._scaled_mm_v2)  # Dynamo 2.11 would stop at it.
    given = *operands(136, 144, 272), quarters(144)
    assert check(engine, fn, *given, exact=True, options=GENERATED).library_calls == []


def test_scales_of_blocks_stay_with_the_library():
    x, w, _, _ = operands(256, 256, 256)
    outcome = schedule(linear, x, w, torch.ones(256, 2), torch.ones(2, 2), options=GENERATED)
    assert [call["reason"] for call in outcome.library_calls] == ["its scales are for blocks"]


def test_large_ones_fit_in_registers():
    workload = heavy_layers.fp8_mlp_train(GpuSized("cpu"))
    outcome = schedule(workload.fn, *workload.args, options=GENERATED)
    matmuls = [kernel for kernel in outcome.kernels if "FP8" in kernel["tiling"]]
    assert len(matmuls) >= 7
    assert not any(kernel["spilled_bytes"] for kernel in matmuls)


@pytest.mark.parametrize("engine", [AMPERE, *HOPPER])
@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 200), marks=pytest.mark.long)])
def test_random_programs(seeds, engine):
    in_fp8 = [scaled.check_seed(seed, engine) for seed in seeds]
    assert any(in_fp8) != (engine == "hosted-sm80")
