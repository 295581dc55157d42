"""Tensors that are changed in place between a forward and its backward."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from harness import engines
from harness.checking import param

graph_break = torch._dynamo.graph_break


def residual(x):
    out = x.cos()
    graph_break()
    out += x
    return out.relu_()


def input_of_an_earlier_graph(x):
    branch = (x + 1).sin()
    graph_break()
    x += branch
    return x


def output_of_an_earlier_graph(x):
    y = x @ x
    z = (y * 2).sin()
    graph_break()
    return y.mul_(3) + z


def reshaped_output_of_an_earlier_graph(x):
    y = x.view(4, 10, 40) @ x
    z = (y * 2).sin()
    graph_break()
    return y.mul_(3) + z


def other_half_of_the_input(x):
    left, right = x[:20], x[20:]
    graph_break()
    return (right + 1).sin() * left.mul_(2)


def changed_mask(x):
    done = x.detach() > 1
    graph_break()
    for _ in range(2):
        x = x.sin() * ~done
        graph_break()
        done |= x > 0.5
    return x


PROGRAMS = [
    residual,
    input_of_an_earlier_graph,
    output_of_an_earlier_graph,
    reshaped_output_of_an_earlier_graph,
    other_half_of_the_input,
    changed_mask,
    lambda x: x.mul_(2).sin(),
]


def hooks():
    return torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda t: t)


def gradient(fn, leaf):
    return torch.autograd.grad(fn(leaf * 1).square().sum(), leaf)[0]


def compiled(fn, engine="interpreter"):
    return torch.compile(fn, backend=engines.backend(engine))


@pytest.mark.parametrize("around", ["plain", "hooks", "checkpoint"])
@pytest.mark.parametrize("fn", PROGRAMS, ids=lambda fn: fn.__name__)
def test_each_step_has_eagers_gradient(fn, around):
    ours = compiled(fn)
    for _ in range(3):
        leaf = param(40, 40, dtype=torch.float64)
        want = gradient(fn, leaf)
        if around == "checkpoint":
            got = gradient(
                lambda x: checkpoint(lambda x: ours(x * 1), x, use_reentrant=False), leaf
            )
        else:
            with hooks() if around == "hooks" else contextlib.nullcontext():
                got = gradient(ours, leaf)
        assert_close(got, want)


def test_the_caller_changes_an_input(engine):
    def stack(block):
        def run(x):
            for _ in range(3):
                x += block(x)
            return x

        return run

    def block(x):
        return (x + 1).sin()

    ours = stack(compiled(block, engine))
    for _ in range(2):
        leaf = torch.randn(40, 40, device=engines.device_of(engine), requires_grad=True)
        assert_close(gradient(ours, leaf), gradient(stack(block), leaf), rtol=1e-4, atol=1e-4)


def test_what_stays_unchanged_is_copied_only_once():
    loss, targets, saves_input = compiled(F.cross_entropy), torch.arange(8), []
    for _ in range(3):
        logits = param(8, 50000) * 1
        total = loss(logits, targets)
        addresses = [saved.data_ptr() for saved in total.grad_fn.saved_tensors]
        saves_input.append(logits.data_ptr() in addresses)
        total.backward()
    assert saves_input == [False, True, True]


@pytest.mark.parametrize("has_hooks", [False, True])
@pytest.mark.parametrize("changed", ["input", "parameter", "view"])
def test_a_change_that_begins_later_raises(changed, has_hooks):
    def fn(x, w):
        y = x @ x
        return y.view(-1), (y * 2).sin() + (x + 1).sin() + (w + 1).sin()

    def step(changes):
        x, w = param(40, 40) * 1, param(40, 40)
        with hooks() if has_hooks else contextlib.nullcontext():
            flat, other = ours(x, w) if changed != "input" else (None, lone(x))
        with torch.no_grad():
            if changes:
                {"input": x, "parameter": w, "view": flat}[changed].add_(1)
        other.sum().backward()

    ours, lone = compiled(fn), compiled(lambda x: (x + 1).sin())
    step(changes=False)
    with pytest.raises(RuntimeError, match="inplace"):
        step(changes=True)


def test_a_change_of_a_view_that_eager_saves_raises_as_in_eager():
    flat = compiled(lambda x: (x @ x).exp().view(-1))(param(8, 8))
    with pytest.raises(RuntimeError, match="inplace"):
        flat.add_(1).sum().backward()


def test_an_input_from_inference_mode():
    def fn(x, fixed):
        return x * (fixed + 1)

    with torch.inference_mode():
        fixed = torch.randn(40, 40)
    ours, x = compiled(fn), param(40, 40)
    for _ in range(2):
        assert_close(*(torch.autograd.grad(f(x, fixed).sum(), x) for f in (ours, fn)))
