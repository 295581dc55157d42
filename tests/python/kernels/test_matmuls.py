"""Generated matmuls: their values on each tiling, and when they are chosen."""

import math

import pytest
import torch
import torch.nn.functional as F

from fuzzers import networks
from harness import engines
from harness.checking import Outcome, check
from harness.marks import mostly_long, needs_gpu
from harness.planning import GpuSized, schedule
from programs import matmul_programs
from programs.matmul_programs import MATMULS, quarters, transposed
from suites import matmuls

GENERATED = {"generate_products": True}
ALIGNED, RAGGED, LONG_K = (200, 328, 136), (131, 1077, 77), (40, 72, 1096)
HOPPER = ["hosted-sm90", pytest.param("cuda", marks=needs_gpu, id="gpu")]


def signs(*shape):
    """The library may round a matmul before it adds to it. Matmuls of signs need no rounding."""
    return quarters(*shape).sign()


def matmuls_in(outcome):
    return [tiling for tiling in outcome.tilings if tiling.startswith("product")]


def generate(engine, program):
    return check(engine, program.fn, *program.args, exact=program.is_exact, options=GENERATED)


@pytest.mark.parametrize("build", MATMULS, ids=lambda build: build.__name__)
@pytest.mark.parametrize(
    ("engine", "sizes"),
    [
        ("hosted-sm90", ALIGNED),
        ("hosted-sm80", RAGGED),
        *(
            pytest.param("cuda", sizes, marks=needs_gpu, id=f"gpu-{sizes[0]}")
            for sizes in (ALIGNED, RAGGED, LONG_K, (2111, 4104, 520), (1311, 2057, 1097))
        ),
    ],
)
def test_matmul_with_neighbours(engine, sizes, build):
    outcome = generate(engine, build(*sizes))
    assert outcome.library_calls == []
    assert matmuls_in(outcome) or build is matmul_programs.one_row


@pytest.mark.parametrize(
    ("build", "sizes"),
    [
        (matmul_programs.bias_and_two_outputs, (40, 72, 8200)),
        (matmul_programs.shared_right_operand, (40, 72, 8200)),
        (matmul_programs.int8_weights, (40, 77, 4101)),
        (matmul_programs.softmax_of_short_rows, (40, 77, 8200)),
    ],
)
def test_skinny_matmuls_are_split_along_k(build, sizes):
    assert "parts" in matmuls_in(generate("hosted-cuda", build(*sizes)))[0]


@pytest.mark.parametrize("engine", ["hosted-sm80", *HOPPER])
@pytest.mark.parametrize("layout", [quarters, transposed])
def test_infinities_beside_an_operand_stay_out(engine, layout):
    def surrounded(rows, columns):
        room = layout(rows + 8 - rows % 8, columns + 8 - columns % 8).fill_(math.inf)
        return room[:rows, :columns].copy_(quarters(rows, columns))

    x, w = surrounded(131, 77), surrounded(77, 141)
    x[5, 76], w[0, 7] = math.nan, -math.inf
    for fn in (torch.mm, lambda x, w: (1 / x).sign() @ w):
        assert matmuls_in(check(engine, fn, x, w, exact=True, options=GENERATED))


@pytest.mark.parametrize("engine", HOPPER)
def test_sizes_and_alignment_that_change(engine):
    def fn(x, w, bias):
        hidden = F.linear(x, w, bias).relu()
        return hidden, hidden.float().sum(1)

    def operands(m, n, k, offset=0):
        return signs(m * k + offset)[offset:].view(m, k), signs(n, k), quarters(n)

    more = [operands(130, 264, 72), operands(3, 5, 7), operands(136, 320, 128, offset=1)]
    outcome = check(
        engine, fn, *operands(136, 320, 128), more=more, exact=True, dynamic=True, options=GENERATED
    )
    assert matmuls_in(outcome)


@pytest.mark.parametrize("engine", HOPPER)
def test_rows_that_data_chooses_may_be_none(engine):
    def fn(x, keep, w):
        rows = x[keep]
        return (rows @ w).relu(), (rows.t() @ rows).relu()

    x, w = quarters(70, 64), quarters(64, 72)
    few, none = torch.arange(70) % 3 == 0, torch.zeros(70, dtype=torch.bool)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        outcome = check(
            engine,
            fn,
            x,
            few,
            w,
            more=[(x, none, w)],
            exact=True,
            fallbacks=["aten.nonzero.default"],
            options=GENERATED,
        )
    assert matmuls_in(outcome)


@pytest.mark.parametrize("engine", HOPPER)
def test_updates_in_place(engine):
    def fn(stream, x, w, square):
        stream.addmm_(x, w)
        x += x @ square

    operands = quarters(200, 264), signs(200, 136), signs(136, 264), quarters(136, 136)
    assert matmuls_in(check(engine, fn, *operands, exact=True, options=GENERATED))


@pytest.mark.parametrize("engine", HOPPER)
def test_repeated_heads_and_wider_siblings_join_one_matmul(engine):
    def fn(x, query, key):
        keys = (x @ key).unflatten(1, (2, 32)).repeat_interleave(2, 1)
        return keys * (x @ query).unflatten(1, (4, 32)).relu(), (x @ key).relu()

    operands = quarters(200, 72), transposed(72, 128), transposed(72, 64)
    assert matmuls_in(check(engine, fn, *operands, exact=True, options=GENERATED))


@needs_gpu
def test_a_result_of_over_two_billion_elements_on_a_gpu():
    x, w = quarters(36000, 64).cuda(), transposed(64, 60000).cuda()
    got = torch.compile(lambda x, w: (x @ w).relu(), backend="fusewire")(x, w)
    for rows in (slice(200), slice(-200, None)):
        assert torch.equal(got[rows], (x[rows] @ w).relu())


@needs_gpu
def test_tilings_are_timed_on_a_gpu():
    program = matmul_programs.gated(1024, 1536, 512)
    assert matmuls_in(check("cuda", program.fn, *program.args, exact=True, mode="max-autotune"))


def test_a_bad_index_of_a_gathered_operand_raises():
    program = matmul_programs.gathered_experts(*ALIGNED)
    program.args[2][1] = 3
    compiled = torch.compile(program.fn, backend=engines.backend("hosted-sm90"), options=GENERATED)
    with pytest.raises(RuntimeError, match=r"out of (bounds|range)"):
        compiled(*program.args)
    program.args[2][1] = 2
    assert torch.equal(compiled(*program.args), program.fn(*program.args))


@pytest.mark.parametrize("engine", ["hosted-sm80", *HOPPER])
@pytest.mark.parametrize("layout", [quarters, transposed])
def test_tf32_follows_pytorchs_setting(engine, layout):
    def fn(x, w):
        return (x @ w).relu()

    operands = layout(136, 72, dtype=torch.float), transposed(72, 200, dtype=torch.float)
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        assert matmuls_in(check(engine, fn, *operands, exact=True, options=GENERATED))
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    (call,) = check(engine, fn, *operands, exact=True, options=GENERATED).library_calls
    assert call["reason"] == "TF32 is not allowed"


@pytest.mark.parametrize(
    ("engine", "dtype", "options", "reason"),
    [
        ("cpu", torch.bfloat16, GENERATED, "it runs on the CPU"),
        ("hosted-cuda", torch.bfloat16, {"generate_products": False}, "an option forbids"),
        ("hosted-cuda", torch.float64, GENERATED, "for its types"),
        ("hosted-cuda", torch.bfloat16, {"fusion": False}, "the library is as fast"),
    ],
)
def test_a_library_call_says_why(engine, dtype, options, reason):
    x = quarters(64, 64, dtype=dtype)
    (call,) = check(engine, lambda x: (x @ x).relu(), x, options=options).library_calls
    assert reason in call["reason"]


@pytest.mark.parametrize("target", mostly_long(["h100", "a100"], 2))
@pytest.mark.parametrize("build", matmuls.WORKLOADS, ids=lambda build: build.__name__)
def test_benchmarks_leave_no_other_kernel_and_spill_nothing(build, target):
    work = build(GpuSized("cpu"))
    outcome = schedule(
        work.fn, *work.args, target=target, options={} if target == "h100" else GENERATED
    )
    assert not any(kernel["spilled_bytes"] for kernel in outcome.kernels)
    assert matmuls_in(outcome) == outcome.tilings if target == "h100" else matmuls_in(outcome)


def untouched(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype)


def test_a_prologue_is_given_up_far_beyond_the_traced_size():
    def fn(x, packed):
        return F.linear(x, packed.to(x.dtype))

    packed = torch.randint(-8, 8, (4096, 256), dtype=torch.int8)
    few, many = quarters(4, 256), quarters(256, 256)
    torch._dynamo.mark_dynamic(few, 0)
    compiled = torch.compile(fn, backend=engines.backend("hosted-cuda"))
    assert torch.equal(compiled(few, packed), fn(few, packed))
    for x, is_called in [(many, True), (few, False)]:
        with torch.profiler.profile(acc_events=True) as profile:
            got = compiled(x, packed)
        assert torch.equal(got, fn(x, packed))
        assert any(event.name == "aten::mm" for event in profile.events()) == is_called


def test_a_large_plain_matmul_stays_with_the_library():
    (call,) = schedule(torch.mm, untouched(4096, 4096), untouched(4096, 4096)).library_calls
    assert "the library is as fast" in call["reason"]


@pytest.mark.parametrize("rows", [1, 4])
def test_a_skinny_matmul_takes_its_epilogue(rows):
    args = untouched(rows, 4096), untouched(14336, 4096)
    outcome = schedule(lambda x, w: F.linear(x, w).relu(), *args)
    assert (len(outcome.kernels), outcome.library_calls) == (1, [])


def test_a_matmul_that_stays_a_call_names_its_refusal():
    x = untouched(4096, 4096)
    (call,) = schedule(lambda x, w: (x @ w).cumsum(1), x, x.clone()).library_calls
    assert "stays apart from aten.cumsum.default: no tiling covers" in call["reason"]


@pytest.mark.parametrize(("size", "measured_us"), [(256, 3.0), (1024, 5.4), (8192, 1392)])
def test_a_library_matmul_is_estimated_as_it_was_measured(size, measured_us):
    """The times are cuBLAS's on an H200, from benchmarks/fit_costs.py."""
    x = untouched(size, size)
    (call,) = schedule(torch.mm, x, x.clone(), dynamic=False).library_calls
    assert 1e6 * call["estimated_seconds"] == pytest.approx(measured_us, rel=0.25)


def test_a_prologue_that_many_tiles_would_repeat_stays_outside():
    outcome = schedule(lambda x, w: x.tanh() @ w, untouched(8192, 4096), untouched(4096, 4096))
    assert matmuls_in(outcome) == []


@pytest.mark.parametrize("engine", HOPPER)
def test_odd_temporaries_are_padded_with_no_copy(engine):
    def loss(x, w, targets):
        return F.cross_entropy(F.linear(x, w).float(), targets)

    x, w = quarters(136, 64).requires_grad_(), quarters(1001, 64).requires_grad_()
    outcome = check(engine, loss, x, w, torch.randint(1001, (136,)), options=GENERATED)
    assert all("8 lanes" in tiling for tiling in matmuls_in(outcome))
    copies = [
        k
        for k in outcome.kernels
        if set(k["operators"]) == {"aten.mm.default"} and not k["tiling"].startswith("product")
    ]
    assert copies == []


def test_an_odd_input_gets_one_aligned_copy_for_both_gradients():
    def gradients(given, x, w):
        return given @ w, given.t() @ x

    operands = untouched(8192, 50257), untouched(8192, 768), untouched(50257, 768)
    outcome = Outcome(engines.plan(gradients, operands, options={"chunk_mib": 1024}))
    assert ["pipelined" in tiling for tiling in outcome.tilings] == [False, True, True]


def test_a_mask_in_bits_reaches_the_prologue_of_a_narrow_tile(engine):
    """Tiles of 16 rows load 16 bits at once."""

    def fn(x, w):
        return (x @ w.mT)[:, :128].amax(1)

    x, w = (quarters(rows, 24, dtype=torch.float16).requires_grad_() for rows in (64, 1001))
    check(engine, fn, x, w, tangent=1, options=GENERATED)


@pytest.mark.parametrize("columns", [128, 240, 328, 1288])
@pytest.mark.parametrize("engine", HOPPER)
def test_statistics_of_columns_span_a_blocks_tiles(engine, columns):
    def fn(x, w):
        y = F.linear(x, w)
        return y, torch.var_mean(y.float(), 0), y.amax(0)

    rows = 100_003 if engine == "cuda" else 1301
    first, *more = ((quarters(count, 40), quarters(columns, 40)) for count in (rows, 70))
    outcome = check(engine, fn, *first, more=more, options=GENERATED)
    assert "pipelined" in outcome.tilings[0]


def test_a_sum_along_the_columns_is_no_part_of_a_prologue(engine):
    """With one row and square weights, all three matmuls have loops over the same points."""
    weights = quarters(520, 520), quarters(520, 520), quarters(520, 520).mT

    def fn(x, *weights):
        return [F.linear(x, weight) for weight in weights]

    check(engine, fn, quarters(1, 520), *weights, options=GENERATED)


@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 200), marks=pytest.mark.long)])
def test_random_networks(seeds, engine):
    assert any([networks.check_seed(seed, engine) for seed in seeds])
