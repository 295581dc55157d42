"""Prologues and epilogues in users' Triton kernels."""

import re

import pytest
import torch
import torch.nn.functional as F
import triton

import user_kernels
from fusewire import _triton
from harness import engines
from harness.checking import assert_same, check, ints, observe, randn
from harness.hosted_triton import planned
from programs import triton_kernels as kernels
from programs.triton_kernels import below_peak, copied, matmul, normed, pair, rotated, scale_

HAS_BLOCK_POINTERS = tuple(map(int, triton.__version__.split(".")[:2])) < (3, 9)


def fuses(engine, fn, *args, launches=1, more=(), **settings):
    """The fused result must be eager's within rounding, and the unfused one in every bit."""
    outcome = check(engine, fn, *args, more=more, **settings)
    assert len(outcome.kernels) == launches, (outcome.tilings, reasons(outcome.graphs))
    assert_same_as_unfused(engine, fn, args, **settings)
    return outcome


def assert_same_as_unfused(engine, fn, args, **settings):
    results = []
    for options in ({}, {"fusion": False}):
        torch.manual_seed(0)
        compiled = torch.compile(fn, backend=engines.backend(engine), options=options, **settings)
        results.append(observe(compiled, args, engines.device_of(engine))[0])
    assert_same(*results, exact=True)


def reasons(graphs):
    return [refusal["reason"] for graph in graphs for refusal in graph["refusals"]]


def awkward(count):
    edges = [0.0, -0.0, torch.inf, -torch.inf, torch.nan, 1e-40, -1e-40, 1e30, -100.0, 0.5, 2.5]
    return torch.cat([torch.tensor(edges), 3 * randn(count - len(edges))])


def real_functions(x, y):
    unary = "abs neg floor ceil trunc round sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos"
    unary += " tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc lgamma sigmoid relu"
    binary = "add sub mul div pow atan2 copysign minimum maximum eq ne lt ge"
    return (
        *(getattr(torch, name)(x) for name in unary.split()),
        *(getattr(torch, name)(x, y) for name in binary.split()),
        torch.addcmul(x, x, y),
        torch.fmod(x, y.floor()),  # On a CPU, eager gives NaN if the quotient overflows.
    )


def integer_functions(x, y):
    names = "add mul bitwise_and bitwise_xor minimum lt floor_divide remainder bitwise_right_shift"
    return (*(getattr(torch, name)(x, y) for name in names.split()), ~x, -x, x.bool() | (y > 2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_real_function(dtype, triton_engine):
    args = awkward(40).to(dtype), awkward(40).flip(0).to(dtype)
    fuses(triton_engine, lambda x, y: real_functions(copied(x), y), *args)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64])
def test_every_integer_function(dtype, triton_engine):
    args = ints(-120, 120, 50).to(dtype), ints(1, 7, 50).to(dtype)
    fuses(triton_engine, lambda x, y: integer_functions(copied(x), y), *args)


DTYPES = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.float16, torch.bfloat16]
DTYPES += [torch.float64, torch.float8_e5m2, torch.float8_e4m3fn]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type_on_both_sides(dtype, triton_engine):
    def fn(x, own):
        y = copied(x.to(dtype))
        return y.float() + own.float(), (y.float() + 1).to(dtype).float(), y

    fuses(triton_engine, fn, 20 * randn(70).abs(), ints(0, 3, 70).to(dtype))


def test_dropout_draws_the_same_numbers(triton_engine):
    def fn(x):
        return F.dropout(copied(x), 0.3)

    assert_same_as_unfused(triton_engine, fn, (randn(5, 30),))
    assert len(planned(fn, randn(5, 30))[0]["kernels"]) == 1


PROGRAMS = {
    "broadcasts": (lambda x, r, c: below_peak(x * r) * c + r, [(5, 40), (5, 1), (40,)]),
    "transposed_operand": (lambda x, y: copied(x) + y.T, [(7, 9), (9, 7)]),
    "transposed_result": (lambda x: copied(x).T.contiguous(), [(7, 9)]),
    "transposed_source": (lambda x: below_peak(x.T.contiguous()), [(40, 5)]),
    "padded_source": (lambda x: below_peak(F.pad(x, (3, 2, 1, 0), value=2.0)), [(5, 40)]),
    "flipped_source": (lambda x: below_peak(x.flip(1)), [(5, 40)]),
    "sliced_source": (lambda x: below_peak((x + 1)[1:, 3:30]), [(5, 40)]),
    "constant_source": (lambda x: copied(torch.full_like(x, 0.1)) * x, [(70,)]),
    "positions": (lambda x: (copied(x) + torch.arange(9, device=x.device)).tril(), [(7, 9)]),
    "output_kept": (lambda x: (y := copied(x), y.exp()), [(70,)]),
    "both_outputs_at_once": (lambda x: torch.mul(*pair(x)), [(64,)]),
    "source_in_the_epilogue": (lambda x: copied(y := x.sin()) * y, [(70,)]),
    "two_stores_to_one_output": (lambda x, b: rotated(x) * b, [(5, 32), (32,)]),
    "in_place_on_a_result": (lambda x: scale_(x.cos()).tanh(), [(70,)]),
    "in_place_in_halves": (lambda x: rotated(y := x + 1, y).relu(), [(5, 32)]),
    "added_to_an_input": (lambda x, total: total.add_(copied(x)), [(70,), (70,)]),
    "two_passes": (lambda x, r: [t * 2 for t in normed(x + r)], [(5, 70), (5, 70)]),
    "ragged_matmul": (lambda a, b, c: F.gelu(matmul(a, b) + c), [(70, 20), (20, 40), (40,)]),
    "source_of_a_matmul": (lambda a, b: matmul(a.relu(), b), [(40, 20), (20, 24)]),
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_one_launch(name, dynamic, triton_engine):
    fn, shapes = PROGRAMS[name]
    args = [randn(*shape) for shape in shapes]
    fuses(triton_engine, fn, *args, dynamic=dynamic)
    if dynamic:
        assert len(planned(fn, *args, dynamic=True)[0]["kernels"]) == 1


@pytest.mark.skipif(not HAS_BLOCK_POINTERS, reason="Triton has dropped them")
def test_block_pointers(triton_engine):
    fuses(triton_engine, lambda x, b: kernels.transposed(x.exp()) + b, randn(40, 24), randn(40))


def test_parts_of_a_concatenation(triton_engine):
    def fn(x, w):
        return torch.cat([copied(x).relu(), copied(x * 2)], 1) @ w

    fuses(triton_engine, fn, randn(4, 64), randn(128, 8), launches=2)


def test_sizes_that_break_a_proof_run_unfused(triton_engine):
    def fn(x):
        return below_peak(x, torch.zeros_like(x)).exp()

    more = [(randn(3, 90),), (randn(4, 64),), (randn(6, 65),)]
    outcome = fuses(triton_engine, fn, randn(5, 40), more=more, dynamic=True)
    assert len(outcome.graphs) == 1


def test_a_matmul_of_changing_sizes(triton_engine):
    sizes = [(70, 20, 40), (32, 16, 64), (17, 35, 50), (100, 3, 2)]
    calls = [(randn(m, k), randn(k, n)) for m, k, n in sizes]
    fuses(triton_engine, lambda a, b: matmul(a, b).relu(), *calls[0], more=calls[1:], dynamic=True)


def helped(x):
    out = torch.empty_like(x)
    kernels.helper_kernel[(x.numel(),)](x, out)
    return out


REFUSED = {
    "coverage": lambda x: below_peak(x, torch.ones_like(x), wide=16) + 1,
    "cycle": lambda x: (y := copied(x)) + y @ x[:1].expand(40, 40),
    "index_mismatch": lambda x: copied(x)[1:] * 2,
    "not_pointwise": lambda x: copied(x).sum(1),
    "not_understood": lambda x: helped(x) * 2,
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals(reason, triton_engine):
    assert reason in reasons(check(triton_engine, REFUSED[reason], randn(5, 40)).graphs)


def test_a_source_that_a_matmul_loads_many_times_stays_in_memory():
    a = torch.empty(4096, 4096, dtype=torch.bfloat16)
    (graph,) = planned(lambda a, b: matmul(F.gelu(a), b, 132, 64).relu(), a, a.clone())
    assert [k["tiling"] for k in graph["kernels"]][1:] == ["Triton, epilogue on out"]
    assert reasons([graph]) == ["slower"]


def test_costly_work_stays_out_of_a_kernel_of_few_programs():
    (graph,) = planned(lambda x: user_kernels.centered(x).erf().sin(), torch.empty(1 << 18, 128))
    assert reasons([graph]) == ["slower"]


def test_a_fusion_that_would_reorder_the_users_sums_is_refused():
    x = torch.empty(1024, 2048, dtype=torch.bfloat16)
    (graph,) = planned(lambda x: normed(x.float(), 2048)[0] * 2, x)
    assert reasons([graph]) == ["sum_order"]
    assert graph["kernels"][1]["tiling"] == "Triton, epilogue on out"


@pytest.mark.parametrize("build", user_kernels.CASES[:11], ids=lambda b: b.__name__)
def test_each_case_compiles_for_the_h100(build):
    case = build("cpu")
    (graph,) = planned(case.fn, *case.args, dynamic=case.dynamic)
    assert len(graph["kernels"]) == case.launches


@pytest.mark.parametrize("target", ["h100", "a100"])
def test_our_arithmetic_neither_contracts_nor_flushes(target, monkeypatch):
    def fn(x, wide, small):
        y = copied(x)
        results = real_functions(y, x), real_functions(y.double(), wide)
        return *results, integer_functions(y.to(torch.int8), small), y.to(torch.float8_e5m2)

    libraries = []
    build = _triton.Compiler.from_ir
    monkeypatch.setattr(
        _triton.Compiler, "from_ir", lambda *given: libraries.append(given[3]) or build(*given)
    )
    args = randn(64), randn(64, dtype=torch.float64), ints(1, 5, 64, dtype=torch.int8)
    (graph,) = planned(fn, *args, target=target)
    assert len(graph["kernels"]) == 1
    (library,) = libraries
    assert "mul.rn.f32" in library
    assert not re.findall(r"\b(?:add|sub|mul)\.f(?:32|64)\b|\b(?:add|sub|fma)\.rn\.ftz", library)
