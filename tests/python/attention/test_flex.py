"""flex_attention, against the same computation in plain operators."""

import pytest
import torch
from torch.nn.attention import flex_attention as flex

import fusewire
from harness import engines
from harness.attention import assert_generated, check_attention, dense
from harness.checking import check, param, randn

BF16 = torch.bfloat16


@pytest.fixture(autouse=True)
def with_gradients_on_any_device(monkeypatch):
    monkeypatch.setattr(flex, "_validate_device", lambda *_: None)


def heads(*shape, dtype=BF16):
    return [param(*shape, dtype=dtype) for _ in range(3)]


def causal(b, h, i, j, *_):
    return i >= j


def check_flex(engine, args, score_mod=None, mask_mod=None, block_size=128, **settings):
    """Both functions get the tensors after the first three."""
    device = engines.device_of(engine)
    blocks = None
    if mask_mod:
        held = [x.detach().to(device) for x in args[3:]]
        sizes = (*args[0].shape[:3], args[1].shape[2])
        blocks = flex.create_block_mask(
            lambda b, h, i, j: mask_mod(b, h, i, j, *held), *sizes, device, block_size
        )

    def fn(q, k, v, *captured):
        def modify(score, b, h, i, j):
            return score_mod(score, b, h, i, j, *captured)

        return flex.flex_attention(q, k, v, score_mod and modify, blocks, enable_gqa=True)

    return check_attention(engine, fn, *args, eager=dense(score_mod, mask_mod), **settings)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_with_no_functions(dtype, engine):
    assert_generated(check_flex(engine, heads(1, 2, 100, 72, dtype=dtype)), 3)


def test_a_soft_cap_under_a_window(engine):
    outcome = check_flex(
        engine,
        heads(1, 1, 400, 16),
        lambda s, b, h, i, j: 2 * torch.tanh(s / 2),
        lambda b, h, i, j: (i >= j) & (i - j < 260),
    )
    assert_generated(outcome, 3, skips=True)


@pytest.mark.parametrize("block_size", [64, (128, 48)], ids=str)
def test_documents_with_rows_that_see_nothing(block_size, engine):
    documents = torch.arange(300) // 140
    outcome = check_flex(
        engine,
        [*heads(1, 1, 300, 16), documents],
        mask_mod=lambda b, h, i, j, of: (i > j) & (of[i] == of[j]),
        block_size=block_size,
    )
    assert_generated(outcome, 3, skips=True)


def test_shared_heads_and_a_shared_batch(engine):
    q, k, v = (
        param(2, 4, 30, 16, dtype=BF16),
        param(1, 2, 70, 16, dtype=BF16),
        param(1, 2, 70, 32, dtype=BF16),
    )
    assert_generated(check_flex(engine, [q, k, v], mask_mod=causal), 3)


@pytest.mark.parametrize(
    ("shape", "bias", "kernels"),
    [
        ((2,), lambda t, b, h, i, j: t[h] * (j - i) / 9, 4),
        ((2, 70), lambda t, b, h, i, j: t[h, j], 4),
        ((2, 70, 70), lambda t, b, h, i, j: t[h, i, j], 4),
        ((139,), lambda t, b, h, i, j: t[i - j], 4),
        ((70,), lambda t, b, h, i, j: t[i] * t[j], 5),
    ],
    ids=["slopes", "keys", "pairs", "distances", "twice"],
)
def test_a_captured_tensor_gets_its_gradient(shape, bias, kernels, engine):
    args = [*heads(3, 2, 70, 16), param(*shape)]
    outcome = check_flex(engine, args, lambda s, b, h, i, j, t: s + bias(t, b, h, i, j), causal)
    assert_generated(outcome, kernels)


def test_sinks_through_the_logarithms(engine):
    def fn(q, k, v, sinks):
        out, logarithms = flex.flex_attention(q, k, v, return_lse=True)
        return out * (logarithms - sinks).sigmoid()[..., None]

    def eager(q, k, v, sinks):
        logarithms = (q.to(sinks.dtype) @ k.to(sinks.dtype).mT / 4).logsumexp(-1)
        return dense()(q, k, v) * (logarithms - sinks).sigmoid()[..., None]

    args = (*heads(1, 2, 50, 16), (randn(2, 1) + 4).requires_grad_())
    assert_generated(check_attention(engine, fn, *args, eager=eager), 3)


def test_the_lists_of_a_block_mask_count_without_a_function(engine):
    device = engines.device_of(engine)
    counts = torch.tensor([[[1, 2, 0]]], dtype=torch.int32, device=device)
    columns = torch.tensor([[[[2, 0, 1], [0, 2, 1], [0, 1, 2]]]], dtype=torch.int32, device=device)
    blocks = flex.BlockMask.from_kv_blocks(counts, columns, BLOCK_SIZE=64)
    listed = torch.tensor([[0, 0, 1], [1, 0, 1], [0, 0, 0]], dtype=torch.bool, device=device)
    outcome = check_attention(
        engine,
        lambda q, k, v: flex.flex_attention(q, k, v, block_mask=blocks),
        *heads(1, 1, 192, 16),
        eager=dense(mask_mod=lambda b, h, i, j: listed[i // 64, j // 64]),
    )
    assert_generated(outcome, 3, skips=True)


def test_sizes_that_change(engine):
    def fn(q, k, v, bias):
        for x in (q, k, v):
            torch._dynamo.mark_static(x, -1)
        return flex.flex_attention(q, k, v, lambda s, b, h, i, j: s + bias[b, j])

    outcome = check_attention(
        engine,
        fn,
        *heads(3, 2, 70, 16),
        randn(3, 70),
        more=[(*heads(4, 2, 9, 16), randn(4, 9))],
        eager=dense(lambda s, b, h, i, j, bias: s + bias[b, j]),
        dynamic=True,
    )
    assert_generated(outcome, 3)


def test_what_is_not_covered_runs_in_pytorch_and_says_why():
    args = [randn(1, 1, 9, 16, dtype=torch.float64) for _ in range(3)]

    outcome = check("cpu", flex.flex_attention, *args, fallbacks=["flex_attention"])
    assert "its types" in outcome.graphs[0]["fallbacks"][0]["reason"]


@pytest.mark.parametrize(("queries", "keys"), [(1, 1024), (1, 900), (3, 700)])
def test_few_queries_split_their_keys(queries, keys, engine):
    args = [param(1, 4, queries, 16, dtype=BF16), *heads(1, 2, keys, 16)[:2], randn(4)]
    outcome = check_flex(
        engine,
        args,
        lambda s, b, h, i, j, slopes: s + slopes[h] * j / 512,
        lambda b, h, i, j, _: (j < 200 * h) | (j > 850 + 500 * i),
    )
    assert_generated(outcome, 4)


def test_keys_and_values_may_have_a_dynamic_length_each():
    compiled = torch.compile(flex.flex_attention, backend="fusewire", fullgraph=True)
    q = randn(1, 2, 5, 16)
    with fusewire.explain() as report:
        for length in (40, 50, 70):
            k, v = randn(1, 2, length, 16), randn(1, 2, length, 16)
            torch.testing.assert_close(compiled(q, k, v), dense()(q, k, v))
    assert not any(graph["fallbacks"] for graph in report.to_dict()["graphs"])
    with pytest.raises(RuntimeError):
        compiled(q, k, randn(1, 2, 30, 16))
