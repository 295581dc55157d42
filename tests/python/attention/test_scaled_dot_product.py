"""scaled_dot_product_attention, in each of the forms that PyTorch traces it to."""

import pytest
import torch
import torch.nn.functional as F

from harness import engines
from harness.attention import FORCED, assert_generated, check_attention, dense, tile_programs
from harness.checking import param, randn
from harness.marks import mostly_long
from harness.planning import schedule

BF16 = torch.bfloat16
aten = torch.ops.aten


def heads(*shape, dtype=BF16):
    return [param(*shape, dtype=dtype) for _ in range(3)]


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def padded_causal(q, k, v, lengths):
    at = torch.arange(q.shape[-2], device=q.device)
    return F.scaled_dot_product_attention(q, k, v, (at[:, None] >= at) & (at < lengths))


@pytest.mark.parametrize("width", [72, *mostly_long([16, 48, 80, 112, 128, 144, 256], 2)])
def test_heads_of_any_width(width, engine):
    assert_generated(
        check_attention(engine, causal, *heads(1, 1, 140, width)), 3 + (width > 128), skips=True
    )


SPLITS = {
    "selected": lambda qkv: (qkv[0], qkv[1], qkv[2]),
    "unbound": lambda qkv: qkv.unbind(0),
    "scaled": lambda qkv: (qkv[0] * 0.5, qkv[1], qkv[2]),
}


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("dynamic", mostly_long([False, True], 2))
def test_gradients_go_straight_into_one_projections(split, dynamic, engine):
    def fn(x, weight, bias):
        qkv = F.linear(x, weight, bias).unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        return causal(*SPLITS[split](qkv)).transpose(1, 2).flatten(2)

    weight = (randn(192, 48, dtype=BF16) / 8).requires_grad_()
    args = param(3, 150, 48, dtype=BF16), weight, param(192, dtype=BF16)
    backward = check_attention(engine, fn, *args, dynamic=dynamic).graphs[1]
    stacking = [
        kernel["tiling"].split(",")[0]
        for kernel in backward["kernels"]
        if {"aten.stack.default", "aten.select_backward.default"} & set(kernel["operators"])
    ]
    assert set(stacking) == {"attention"}


def test_a_mask_of_indices_is_never_stored(engine):
    outcome = check_attention(
        engine, padded_causal, *heads(2, 1, 260, 16), torch.tensor([0, 150]).view(2, 1, 1, 1)
    )
    assert_generated(outcome, 3, skips=True)
    assert not any(
        "where" in kernel["name"] and kernel["tiling"].startswith("pointwise")
        for kernel in outcome.kernels
    )


@pytest.mark.parametrize("dtype", [torch.bool, BF16], ids=str)
def test_layers_share_the_summary_of_a_mask(dtype, engine):
    def fn(q, k, v, mask):
        mask = mask if mask.dtype == torch.bool else mask.to(q.dtype)
        return F.scaled_dot_product_attention(
            F.scaled_dot_product_attention(q, k, v, mask), k, v, mask
        )

    at = torch.arange(200)
    mask = (at[:, None] - at).abs() < 90
    mask = mask if dtype == torch.bool else torch.where(mask, 0, -torch.inf).to(dtype)
    outcome = check_attention(engine, fn, *(x.detach() for x in heads(1, 2, 200, 16)), mask)
    assert_generated(outcome, 2, skips=True)
    assert len(outcome.kernels) <= 5


def by_efficient(q, k, v, bias):
    bias = bias.expand(*q.shape[:3], k.shape[2])
    return aten._scaled_dot_product_efficient_attention(q, k, v, bias, True)[0]


@pytest.mark.parametrize("batch", [2, 11])
def test_a_bias_gets_its_gradient_summed_over_the_batch(batch, engine):
    eager = dense(lambda s, b, h, i, j, bias: s + bias[h, i, j])
    args = (*heads(batch, 2, 48, 16), param(2, 48, 48, dtype=BF16))
    outcome = check_attention(engine, by_efficient, *args, eager=eager)
    assert_generated(outcome, 4)


def test_the_form_of_cudnn(engine):
    def fn(q, k, v):
        return aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, 0.0, True, scale=0.3)[
            0
        ]

    eager = dense(mask_mod=lambda b, h, i, j: i >= j, scale=0.3)
    assert_generated(check_attention(engine, fn, *heads(1, 2, 50, 16), eager=eager), 3)


def test_operands_that_start_anywhere(engine):
    def fn(q, k, v):
        return causal(*(x[..., 1:21] for x in (q, k, v)))

    assert_generated(check_attention(engine, fn, *heads(1, 2, 50, 23)), 3)


def test_by_default_the_library_keeps_only_what_it_does_well():
    q, k, v = (torch.empty(4, 16, 2048, 128, dtype=BF16) for _ in range(3))
    assert not tile_programs(schedule(F.scaled_dot_product_attention, q, k, v))
    assert not tile_programs(schedule(causal, q, k, v, target="a100"))
    assert_generated(
        schedule(padded_causal, q, k, v, torch.zeros(4, 1, 1, 1).long()), 1, skips=True
    )


@pytest.mark.parametrize("low", [-torch.inf, torch.finfo(torch.float16).min])
def test_decoding_from_a_cache_of_any_length(low, engine):
    def fn(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    def step(keys):
        mask = torch.where(torch.arange(keys) < torch.tensor([[0], [keys - 1]]), 0, low)
        shapes = (2, 4, 1, 32), (2, 2, keys, 32), (2, 2, keys, 32)
        args = [randn(*shape, dtype=torch.float16) for shape in shapes]
        return *args, mask.half().view(2, 1, 1, keys)

    outcome = check_attention(engine, fn, *step(700), more=[step(1100), step(5), step(300)])
    assert not outcome.library_calls


@pytest.mark.parametrize("repeat", ["interleaved", "tiled"])
def test_one_query_meets_repeated_heads(repeat, engine):
    def fn(q, k, v, mask):
        k, v = (
            x.repeat_interleave(3, 1) if repeat == "interleaved" else x.repeat(1, 3, 1, 1)
            for x in (k, v)
        )
        return F.scaled_dot_product_attention(q, k, v, mask)

    args = param(2, 6, 1, 32, dtype=BF16), *heads(2, 2, 600, 32)[:2]
    assert not check_attention(engine, fn, *args, torch.rand(2, 6, 1, 600) < 0.9).library_calls


def test_split_keys_skip_the_empty_part_of_a_cache(engine):
    """A part with no key left still takes its last tile, so only other tiles are poisoned."""
    device = engines.device_of(engine)
    q, k, v = (randn(1, 2, length, 32, dtype=BF16).to(device) for length in (1, 1024, 1024))
    mask = torch.where(torch.arange(1024) < 100, 0, torch.finfo(BF16).min)[None].to(q)
    compiled = torch.compile(
        F.scaled_dot_product_attention, backend=engines.backend(engine), options=FORCED
    )
    want = compiled(q, k, v, mask)
    v.unflatten(2, (4, 256))[:, :, 1:, :64] = torch.nan
    assert torch.equal(compiled(q, k, v, mask), want)


@pytest.mark.parametrize("dtype", [BF16, torch.float32], ids=str)
@pytest.mark.parametrize("queries", [3, 150])
def test_a_row_under_the_lowest_number_has_the_gradients_of_equal_weights(queries, dtype, engine):
    def written(q, k, v, mask):
        return (q @ k.mT / 4 + mask).softmax(-1) @ v

    mask = torch.full((queries, 200), torch.finfo(dtype).min, dtype=dtype).triu()
    args = [param(1, 2, length, 16, dtype=dtype) for length in (queries, 200, 200)]
    outcome = check_attention(engine, F.scaled_dot_product_attention, *args, mask, eager=written)
    assert not outcome.library_calls


def test_short_sequences_of_odd_length_train_with_generated_kernels():
    def fn(*qkv):
        q, k, v = (x.transpose(1, 2) for x in qkv)
        return aten._scaled_dot_product_cudnn_attention(q, k, v, None, True)[0]

    qkv = (torch.empty(48, 197, 12, 64, dtype=BF16, requires_grad=True) for _ in range(3))
    outcome = schedule(fn, *qkv)
    assert_generated(outcome, 3)
    # A kernel that spills is built again for fewer blocks on an SM, and then takes twice as long.
    assert "FW_KERNEL(160, 1)" not in outcome.kernels[0]["code"]
