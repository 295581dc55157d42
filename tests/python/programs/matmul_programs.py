"""Matmuls with neighbours. Their sums are exact, so results have eager's bits."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F


def quarters(*shape, dtype=torch.bfloat16):
    return (torch.randint(-4, 5, shape) / 4).to(dtype)


def transposed(*shape, **settings):
    """Quarters whose last two dimensions are swapped in memory."""
    return quarters(*shape[:-2], shape[-1], shape[-2], **settings).mT


@dataclass
class Matmul:
    fn: object
    args: tuple
    is_exact: bool = True  # False if a function or a further sum follows the matmul.


def plain(m, n, k):
    return Matmul(torch.mm, (quarters(m, k), transposed(k, n)))


def both_operands_mn_major(m, n, k):
    return Matmul(torch.mm, (transposed(m, k, dtype=torch.half), quarters(k, n, dtype=torch.half)))


def bias_and_two_outputs(m, n, k):
    def fn(x, w, bias):
        hidden = F.linear(x, w, bias)
        return hidden, F.leaky_relu(hidden, 0.5).square()

    return Matmul(fn, (quarters(m, k), quarters(n, k), quarters(n)))


def scaled_sum_of_batches(m, n, k):
    args = quarters(3, m, n), quarters(3, m, k), quarters(3, k, n)
    return Matmul(lambda c, a, b: torch.baddbmm(c, a, b, beta=0.5, alpha=2), args)


def residual_in_float(m, n, k):
    args = quarters(m, k), quarters(k, n), quarters(m, n, dtype=torch.float)
    return Matmul(lambda x, w, stream: stream + x @ w, args)


def transposed_result(m, n, k):
    return Matmul(lambda x, w: (x @ w).relu().t().contiguous(), (quarters(m, k), transposed(k, n)))


def gated(m, n, k):
    args = quarters(m, k), quarters(n, k), quarters(n, k)
    return Matmul(lambda x, gate, up: F.linear(x, gate).relu() * F.linear(x, up), args)


def gate_and_values_in_one_weight(m, n, k):
    def fn(x, w, bias):
        both = F.linear(x, w, bias)
        gate, values = both.chunk(2, -1)
        return gate.relu() * values, both

    return Matmul(fn, (quarters(m, k).sign(), quarters(2 * n, k).sign(), quarters(2 * n)))


def shared_right_operand(m, n, k):
    args = transposed(m, k), transposed(m, k), quarters(k, n)
    return Matmul(lambda a, b, x: (a @ x) * (b @ x), args)


def row_maximum_and_its_place(m, n, k):
    return Matmul(lambda x, w: (x @ w).max(1), (quarters(m, k), transposed(k, n)))


def log_sum_exp(m, n, k):
    return Matmul(
        lambda x, w: (x @ w).float().logsumexp(1), (quarters(m, k), transposed(k, n)), False
    )


def masked_with_column_sums(m, n, k):
    def fn(x, w, before):
        masked = torch.where(before > 0, x @ w, 0)
        return masked, masked.float().sum(0)

    return Matmul(fn, (quarters(m, k), quarters(k, n), quarters(m, n)))


def total(m, n, k):
    return Matmul(lambda x, w: (x @ w).float().abs().amax(), (quarters(m, k), transposed(k, n)))


def normed_heads(m, n, k):
    def fn(x, w):
        heads = F.rms_norm((x @ w).unflatten(1, (-1, 32)), (32,))
        return heads.transpose(0, 1).contiguous()

    return Matmul(fn, (quarters(m, k), transposed(k, -n // 32 * -32)), False)


def softmax_of_short_rows(m, n, k):
    return Matmul(
        lambda x, w: (x @ w).softmax(1), (quarters(m, k), transposed(k, n % 99 + 9)), False
    )


def int8_weights(m, n, k):
    def fn(x, packed, scale):
        return F.linear(x, packed.to(x.dtype)) * scale

    packed = torch.randint(-128, 128, (n, k), dtype=torch.int8)
    return Matmul(fn, (quarters(m % 15 + 2, k), packed, quarters(n)))


def int4_weights_in_groups(m, n, k):
    def fn(x, packed, scales):
        nibbles = torch.stack([packed & 15, packed >> 4], -1).flatten(1).to(x.dtype) - 8
        return F.linear(x, (nibbles.unflatten(1, (-1, 32)) * scales).flatten(1))

    groups = k // 32 + 1
    packed = torch.randint(256, (n, 16 * groups), dtype=torch.uint8)
    return Matmul(fn, (quarters(m % 15 + 2, 32 * groups), packed, quarters(n, groups, 1)))


def gathered_experts(m, n, k):
    args = quarters(5, m // 2, k), quarters(3, k, n), torch.randint(-3, 3, (5,))
    return Matmul(lambda x, experts, at: (x @ experts[at]).relu(), args)


def gathered_rows(m, n, k):
    args = quarters(50, k), torch.randint(50, (m,)), transposed(k, n % 40 + 8)
    return Matmul(lambda table, at, w: F.embedding(at, table) @ w, args)


def pointwise_work_before(m, n, k):
    args = quarters(m, k, dtype=torch.float), quarters(k), quarters(k, n % 40 + 8)
    return Matmul(lambda x, shift, w: (x.bfloat16() + shift) @ w, args)


def long_and_skinny(m, n, k):
    args = quarters(m % 60 + 2, 24 * k), transposed(24 * k, n % 40 + 8), quarters(n % 40 + 8)
    return Matmul(lambda x, w, bias: torch.addmm(bias, x, w).relu(), args)


def one_row(m, n, k):
    return Matmul(lambda x, w: (x @ w).relu(), (quarters(1, k), transposed(k, n)))


MATMULS = [
    plain,
    both_operands_mn_major,
    bias_and_two_outputs,
    scaled_sum_of_batches,
    residual_in_float,
    transposed_result,
    gated,
    gate_and_values_in_one_weight,
    shared_right_operand,
    row_maximum_and_its_place,
    log_sum_exp,
    masked_with_column_sums,
    total,
    normed_heads,
    softmax_of_short_rows,
    int8_weights,
    int4_weights_in_groups,
    gathered_experts,
    gathered_rows,
    pointwise_work_before,
    long_and_skinny,
    one_row,
]
