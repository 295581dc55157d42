"""Custom operators get the strides that they ask for, and mutate in place where that is safe."""

import pytest
import torch

from harness import engines
from harness.checking import check, param, randn

seen = []


@torch.library.custom_op("fusewire_test::exact", mutates_args=())
def exact(x: torch.Tensor) -> torch.Tensor:
    seen.append(x.stride())
    return x.contiguous() + 1


# It claims strides that it does not give.
exact.register_fake(torch.empty_like)
exact.register_autograd(lambda context, gradient: gradient)


@torch.library.custom_op(
    "fusewire_test::dense", mutates_args=(), tags=[torch.Tag.needs_contiguous_strides]
)
def dense(x: torch.Tensor) -> torch.Tensor:
    seen.append(x.is_contiguous())
    return x.contiguous() * 2


dense.register_fake(lambda x: x.new_empty(x.shape))


@torch.library.custom_op("fusewire_test::bump", mutates_args=["first", "rest"])
def bump(first: torch.Tensor, rest: list[torch.Tensor], by: torch.Tensor) -> torch.Tensor:
    seen.append(first.data_ptr())
    for tensor in (first, *rest):
        tensor.add_(by.sum())
    return first.sum()


bump.register_fake(lambda first, rest, by: first.new_empty(()))
BUMP = ["fusewire_test.bump.default"]


def run(engine, fn, *args):
    seen.clear()
    args = [arg.to(engines.device_of(engine)) for arg in args]
    torch.compile(fn, backend=engines.backend(engine), fullgraph=True)(*args)
    return args


def test_it_gets_eagers_strides_even_after_a_convolution(engine):
    def fn(x, w):
        image = torch.conv2d(x, w).relu()
        return exact(image).sum(0), exact(image[0, 0].t() * 2).sum(0), exact(image[:, ::2]).sum(0)

    seen.clear()
    check(
        engine, fn, param(2, 3, 6, 7), param(4, 3, 2, 2), fallbacks=["fusewire_test.exact.default"]
    )
    assert seen[:3] == seen[3:]


def test_it_gets_contiguous_tensors_if_it_asks(engine):
    run(engine, lambda x: dense(x.t() + 1) + dense(x.t()), randn(4, 6))
    assert seen == [True, True]


def test_an_input_is_mutated_where_it_lies(engine):
    def fn(x, by):
        return bump(x[1:], [], by) + bump(x[1:], [], by)

    assert len(check(engine, fn, randn(4, 6), randn(2), fallbacks=BUMP).kernels) == 1
    x, _ = run(engine, fn, randn(4, 6), randn(2))
    assert seen == [x[1:].data_ptr()] * 2


@torch.library.custom_op("fusewire_test::double_into", mutates_args=["out"])
def double_into(x: torch.Tensor, out: torch.Tensor) -> None:
    torch.mul(x, 2, out=out)


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_empty_tensor_is_not_filled_for_the_operator_that_writes_it(dynamic, engine):
    def fn(x):
        first, second = torch.empty_like(x), torch.empty_like(x)
        double_into(x, first)
        double_into(first[:2], second[:2])
        return first, second[:2]

    fallbacks = ["fusewire_test.double_into.default"]
    calls = {"more": [(randn(9, 3),)], "fallbacks": fallbacks, "dynamic": dynamic}
    assert not check(engine, fn, randn(5, 6), **calls).kernels


def test_an_intermediate_is_mutated_without_a_copy(engine):
    def fn(x, by):
        y = x.sin()
        bump(y[0], [y.t()[1:], x], by)
        return y

    outcome = check(engine, fn, randn(4, 6), randn(2), fallbacks=BUMP)
    assert [kernel["name"].startswith("fw_sin") for kernel in outcome.kernels] == [True]


def test_the_old_value_survives_for_those_who_need_it(engine):
    def fn(x, w, by):
        y = x @ w
        old, kept = y.clone(), x.clone()
        total = bump(y, [x], by)
        return old * total + y, kept

    check(engine, fn, randn(4, 4), randn(4, 4), randn(2), fallbacks=BUMP)


def test_mutation_with_symbolic_sizes(engine):
    def fn(x, by):
        return bump(x[1:], [], by) * x

    more = [(randn(7, 3), randn(2))]
    assert (
        len(
            check(engine, fn, randn(4, 6), randn(2), more=more, fallbacks=BUMP, dynamic=True).graphs
        )
        == 1
    )
