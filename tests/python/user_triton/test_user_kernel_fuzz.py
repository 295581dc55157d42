"""Random programs that mix Triton kernels with views, mutation and shared arguments."""

import random

import pytest
import torch

import user_kernels
from harness.checking import assert_same, check, ints, observe
from programs import triton_kernels as kernels

# Each makes a new tensor, or is None. All are exact on small integers.
STEPS = [
    "{a} + {b}",
    "({a} - 1).relu()",
    "{a}.clone()",
    "{a}.flip(0)",
    "{a} * {b}[0].sign()",
    "{a}.T.contiguous()",
    "torch.where({a} > 0, {b}, {c})",
    "torch.zeros_like({a})",
    "torch.full_like({a}, 3)",
    "{a} - {a}.amax(1, True)",
    "{a}.sign() @ {b}.sign()",
    "{a}.add_({b}.sign())",
    "{a}.neg_()",
    "{a}.copy_({b} + 1)",
    "{a}[2:].fill_(2)",
    "kernels.copied({a})",
    "kernels.copied({a})",
    "kernels.scale_({a}, 2.0)",
    "kernels.scale_({a}, 2.0)",
    "kernels.scale_({a}[3:], -1.0)",
    "kernels.below_peak({a})",
    "kernels.below_peak({a}, {b})",
    "kernels.below_peak({a}[:, :5], {b}[:, :5])",
    "kernels.rotated({a}, {b})",
    "kernels.pair({a})[0]",
    "torch.sub(*kernels.pair({a}))",
    "kernels.pair({a}[:4].clone(), {b}[:4], {b}[4:])[0]",
    "user_kernels.blended({a} * 4, {b})",
    "user_kernels.blended({a}, {b}, {c})",
    "user_kernels.blended({a}, {b}, {c}, 20)",
]


def random_program(random):
    names, lines = ["x", "y", "z"], []
    for number in range(random.randint(3, 8)):
        step = random.choice(STEPS)
        picked = {key: random.choice(names + names[-2:] * 2) for key in "abc"}
        lines.append(f"t{number} = {step.format(**picked)}")
        if ":" not in step:  # It has the shape of the others.
            names.append(f"t{number}")
    lines.append(f"return {names[-1]} * 2, {', '.join(random.sample(names, random.randint(0, 2)))}")
    return "def program(x, y, z):\n" + "".join(f"    {line}\n" for line in lines)


def test_random_program(triton_seed, triton_engine):
    source = random_program(random.Random(triton_seed))
    print(source)
    scope = {"torch": torch, "kernels": kernels, "user_kernels": user_kernels}
    exec(source, scope)
    args = [ints(-4, 5, 8, 8).float() for _ in range(3)]
    try:
        check(triton_engine, scope["program"], *args, exact=True, dynamic=triton_seed % 3 == 0)
    except AssertionError:
        device = "cuda" if triton_engine == "cuda" else "cpu"
        traced = torch.compile(scope["program"], backend="aot_eager")
        try:
            assert_same(*(observe(fn, args, device)[0] for fn in (traced, scope["program"])), True)
        except AssertionError:
            pytest.skip("PyTorch's tracing alone gets it wrong")
        raise
