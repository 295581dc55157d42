"""Matmuls with a softmax between them, as people write them."""

import pytest
import torch
import torch.nn.functional as F

import fusewire
from harness import engines
from harness.attention import FORCED, assert_generated, check_attention, tile_programs
from harness.checking import check, param, randn
from harness.marks import needs_gpu
from harness.planning import schedule

BF16 = torch.bfloat16


def heads(*shape, dtype=BF16):
    return [param(*shape, dtype=dtype) for _ in range(3)]


def ahead(x):
    return torch.ones(x.shape[-2:], dtype=torch.bool, device=x.device).triu(1)


def plain(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def capped_causal(q, k, v):
    scores = 30 * torch.tanh(q @ k.mT * (0.125 / 30))
    scores = scores.masked_fill(ahead(scores), -torch.inf)
    return scores.softmax(-1, dtype=torch.promote_types(q.dtype, torch.float32)).to(v.dtype) @ v


@pytest.mark.parametrize("dtype", [BF16, torch.float32], ids=str)
def test_no_scores_are_stored_in_either_direction(dtype, engine):
    q, k, v = (
        param(2, 70, 24, dtype=dtype),
        param(2, 90, 24, dtype=dtype),
        param(2, 90, 40, dtype=dtype),
    )
    assert_generated(check_attention(engine, plain, q, k, v), 4)


def test_a_mask_of_indices_skips_blocks(engine):
    assert_generated(check_attention(engine, capped_causal, *heads(1, 2, 270, 16)), 4, skips=True)


def test_small_windows_with_a_learned_bias(engine):
    def fn(q, k, v, bias):
        return (q * 32**-0.5 @ k.mT + bias).softmax(-1) @ v

    outcome = check_attention(engine, fn, *heads(9, 2, 49, 32), param(2, 49, 49, dtype=BF16))
    assert_generated(outcome, 5)


@pytest.mark.parametrize("dtype", [BF16, torch.float32], ids=str)
def test_a_gathered_bias_that_batches_share(engine, dtype):
    def fn(q, k, v, table, buckets, keep):
        bias = torch.where(keep, table[buckets].permute(2, 0, 1), -3e38)
        return (q @ k.mT / 4 + bias.to(q.dtype)).softmax(-1) @ v

    args = param(32, 2), torch.randint(32, (72, 72)), torch.rand(4, 1, 1, 72) < 0.8
    outcome = check_attention(engine, fn, *heads(4, 2, 72, 16, dtype=dtype), *args)
    kernels = [k for g in outcome.graphs for k in g["kernels"] if "attention" in k["tiling"]]
    assert kernels
    assert engine == "cpu" or all("check_index" not in k["code"] for k in kernels)


def test_a_pair_bias_a_key_mask_and_a_gate(engine):
    def fn(q, k, v, pair, gate, keep):
        return ((q @ k.mT * 0.2 + pair + (keep - 1) * 1e4).softmax(-1) @ v) * gate.sigmoid()

    keep = (torch.rand(3, 1, 1, 72) > 0.1).to(BF16)
    args = (
        *heads(3, 2, 72, 16),
        param(2, 72, 72, dtype=BF16),
        param(3, 2, 72, 16, dtype=BF16),
        keep,
    )
    outcome = check_attention(engine, fn, *args)
    assert_generated(outcome, 5)
    assert len(outcome.graphs[0]["kernels"]) <= 2


@pytest.mark.parametrize("low", [-torch.inf, torch.finfo(BF16).min], ids=["infinite", "lowest"])
def test_a_row_that_is_masked_entirely_gives_what_eager_gives(low, engine):
    def fn(q, k, v, mask):
        return (q @ k.mT / 4 + mask).softmax(-1) @ v

    mask = torch.zeros(200, 200, dtype=BF16).masked_fill(ahead(torch.empty(200, 200)), low)
    mask[3] = low
    assert_generated(check_attention(engine, fn, *heads(2, 200, 16), mask), 4, skips=True)


def test_shared_heads_and_the_layouts_around_are_never_copied(engine):
    def fn(q, k, v):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        k, v = (x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for x in (k, v))
        return plain(q, k, v).transpose(1, 2).contiguous()

    args = [randn(2, 40, count, 16, dtype=BF16) for count in (4, 2, 2)]
    assert len(check_attention(engine, fn, *args).kernels) == 1


def test_sizes_that_change(engine):
    def fn(q, k, v):
        for x in (q, k, v):
            torch._dynamo.mark_static(x, -1)
        return capped_causal(q, k, v)

    outcome = check_attention(
        engine, fn, *heads(3, 2, 150, 16), more=[heads(4, 2, 33, 16)], dynamic=True
    )
    assert_generated(outcome, 4, skips=True)


def test_weights_that_are_returned_stay_with_the_library():
    def fn(q, k, v):
        weights = (q @ k.mT).softmax(-1)
        return weights, weights @ v

    options = {"generate_attention": True}
    assert not tile_programs(
        check("hosted-cuda", fn, *heads(2, 40, 16, dtype=torch.float32), options=options)
    )


def test_by_default_the_peak_has_no_room_for_scores():
    q, k, v = (torch.empty(4, 12, 2048, 64, dtype=BF16, requires_grad=True) for _ in range(3))
    outcome = schedule(capped_causal, q, k, v)
    assert_generated(outcome, 4, skips=True)
    assert max(graph["peak_bytes"] for graph in outcome.graphs) < 10 * q.nbytes
    assert not any(kernel["spilled_bytes"] for kernel in outcome.kernels)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("factor", [0.5, 32**-0.5, -1 / 3, 0.125 / 30])
@pytest.mark.parametrize("engine", ["hosted-sm80", pytest.param("cuda", marks=needs_gpu, id="gpu")])
def test_arithmetic_on_packed_halves_rounds_as_eagers(factor, dtype, engine):
    def fn(q, k, v, bias):
        scores = (q @ k.mT * factor + bias) * bias - bias
        return scores.softmax(-1) @ v, scores.amax(-1)

    # Each score is exact, and a row's largest shows how the steps after it were rounded.
    q = F.pad(torch.arange(128, 256.0).repeat(3)[:, None] / 16, (0, 15))[None]
    k = F.pad(torch.tensor([[1.0], [-1], [0.5], [-2]]).repeat(5, 1), (0, 15))[None]
    args = [x.to(engines.device_of(engine), dtype) for x in (q, k, k, torch.randn(384, 20))]
    with fusewire.explain() as report:
        got = torch.compile(fn, backend=engines.backend(engine), options=FORCED)(*args)
    assert "fma_in_pairs" in str(report.to_dict()["graphs"])
    assert torch.equal(got[1], fn(*args)[1])
