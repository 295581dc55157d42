"""What is done so that PyTorch's libraries have less to do, and less around them."""

import pytest
import torch
import torch.nn.functional as F

from harness.checking import check, param, randn
from programs.matmul_programs import quarters


def called(outcome):
    return [call["operator"].split(".")[1] for call in outcome.library_calls]


def test_a_sum_of_matmuls_accumulates_in_the_library(engine):
    def fn(a, b, c, w):
        return a @ w + b @ w + c @ w

    outcome = check(engine, fn, *(randn(3, 5, 7) for _ in range(3)), randn(7, 9))
    assert called(outcome) == ["mm", "addmm_", "addmm_"]
    assert outcome.kernels == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_sum_accumulates_beside_a_generated_matmul(dtype, engine):
    """A CPU generates the float32 matmuls of few rows, and a GPU those of bfloat16."""

    def fn(x, y, w, z, v):
        return x @ w + y @ w, (z @ v).relu()

    sizes = (4, 512), (4, 512), (512, 512), (4, 512), (512, 512)
    x, y, w, z, v = (quarters(*size).float() for size in sizes)
    assert "addmm_" in called(check(engine, fn, x, y, w, z.to(dtype), v.to(dtype)))


def test_batches_accumulate_too(engine):
    outcome = check(
        engine, lambda a, b: (a @ b.mT + b @ a.mT).relu(), randn(3, 5, 7), randn(3, 5, 7)
    )
    assert called(outcome) == ["bmm", "baddbmm_"]


def test_the_gradient_of_a_shared_input_accumulates(engine):
    outcome = check(
        engine, lambda x, u, v: (x @ u) * (x @ v), param(5, 7), param(7, 9), param(7, 9)
    )
    assert called(outcome).count("addmm_") == 1


def test_a_gpu_adds_the_bias_in_the_library(engine):
    outcome = check(
        engine, lambda x, w, bias: x @ w + bias[2:], randn(3, 5, 7), randn(7, 9), randn(11)
    )
    assert called(outcome) == ["mm" if engine == "cpu" else "addmm"]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w: ((first := x @ w) + w @ x, first),
        lambda x, w: (first := x @ w) + first @ w,
        lambda x, w: x @ w + (w @ x).t(),
        lambda x, w: x @ w + w[:, :1],
        lambda x, w: x @ w + x,
    ],
)
def test_sums_that_must_stay_apart(engine, fn):
    assert "addmm_" not in called(check(engine, fn, randn(6, 6), randn(6, 6)))


def attention_with(repeat):
    def attend(query, key, value):
        key, value = (repeat(heads.transpose(1, 2)) for heads in (key * 2, value))
        return F.scaled_dot_product_attention(query, key, value, is_causal=True)

    return attend


def heads(dtype, make=randn):
    return make(2, 6, 16, 64, dtype=dtype), *(make(2, 16, 2, 64, dtype=dtype) for _ in "kv")


def interleaved(tensor):
    return tensor.repeat_interleave(3, 1)


def test_attention_takes_heads_before_they_are_repeated(engine):
    operands = heads(torch.bfloat16 if engine == "cuda" else torch.float32)
    outcome = check(engine, attention_with(interleaved), *operands)
    assert not any("aten.clone.default" in kernel["operators"] for kernel in outcome.kernels)


def test_heads_in_another_order_or_with_a_backward_are_repeated(engine):
    dtype = torch.bfloat16 if engine == "cuda" else torch.float32
    for repeat, make in [(lambda tensor: tensor.repeat(1, 3, 1, 1), randn), (interleaved, param)]:
        kernels = check(engine, attention_with(repeat), *heads(dtype, make)).kernels
        assert {"aten.clone.default", "aten.repeat.default"} & {
            op for k in kernels for op in k["operators"]
        }


def test_each_layer_takes_the_mask_that_the_first_made(engine):
    def layers(x, seen):
        for _ in range(4):
            bias = torch.where(seen, 0, -1e4).to(x.dtype)
            x = F.scaled_dot_product_attention(x, x, x, bias)
        return x

    outcome = check(engine, layers, randn(4, 8, 32, 64), torch.ones(32, 32).tril().bool())
    assert sum("aten.where.self" in kernel["operators"] for kernel in outcome.kernels) == 1
    assert "pack" not in "".join(outcome.tilings)
