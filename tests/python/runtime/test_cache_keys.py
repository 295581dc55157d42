"""Graphs that PyTorch's own key would take for one and the same."""

import runpy

import pytest
import torch

from harness.fresh_processes import first_call
from harness.placements import PLACEMENTS, agrees, update


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWIRE_CACHE_DIR", str(tmp_path / "cache"))


def again(fn, *args, **settings):
    torch.compiler.reset()
    return first_call(fn, *args, **settings)


def two_steps(x):
    return x.sin().cos()


def test_options_and_modes():
    x = torch.randn(8)
    for is_first in (True, False):
        for settings in ({}, {"options": {"fusion": False}}, {"mode": "reduce-overhead"}):
            start = again(two_steps, x, **settings)
            assert start.traced == is_first
            assert len(start.graphs[0]["kernels"]) == 1 + ("options" in settings)


def test_the_type_of_autocast():
    x = torch.eye(8)
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cpu", dtype):
            assert again(lambda x: x @ x + 1, x).traced


def test_the_default_type():
    x = torch.arange(8)
    again(torch.sqrt, x)
    torch.set_default_dtype(torch.float64)
    try:
        assert again(torch.sqrt, x).traced
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_range_of_a_size():
    def with_rows(rows, most):
        x = torch.randn(rows, 4)
        torch._dynamo.mark_dynamic(x, 0, min=2, max=most)
        return again(lambda x: x.softmax(0), x)

    assert with_rows(9, 12).traced
    assert not with_rows(10, 12).traced
    assert with_rows(15, 1000).traced


def test_guards_that_tracing_adds():
    def fn(x):
        return x[:20].sum(0) * x.sum(0)

    starts = [again(fn, torch.randn(rows, 4), dynamic=True) for rows in (18, 30, 17, 31)]
    assert [start.traced for start in starts] == [True, True, False, False]


def test_a_custom_operator_whose_backward_changes():
    for factor in (2.0, 3.0):

        @torch.library.custom_op("fusewire_tests::changing", mutates_args=())
        def changing(x: torch.Tensor) -> torch.Tensor:
            return x.clone()

        changing.register_fake(torch.empty_like)
        changing.register_autograd(lambda _, gradient, factor=factor: gradient * factor)
        op = torch.ops.fusewire_tests.changing
        assert again(lambda x, op=op: op(x).sin(), torch.randn(8, requires_grad=True)).traced


def test_a_constant_whose_value_changes():
    for value in (2.0, 3.0):

        @torch.compiler.assume_constant_result
        def constant(value=value):
            return torch.full((8,), value)

        again(lambda x, constant=constant: x * constant(), torch.randn(8))


def test_a_report_names_the_lines_of_the_code_that_was_compiled(tmp_path):
    for blank_lines, name in enumerate(("first.py", "second.py")):
        file = tmp_path / name
        file.write_text("\n" * blank_lines + "def f(x):\n    return x.exp() + 1\n")
        start = again(runpy.run_path(file)["f"], torch.randn(8))
        assert start.traced == (name == "first.py")
        (kernel,) = start.graphs[0]["kernels"]
        assert kernel["sources"] == [f"{file}:{blank_lines + 2}: return x.exp() + 1"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_graph_can_be_retained(dynamic):
    x = torch.randn(8, 8, requires_grad=True)
    for _ in range(2):
        torch.compiler.reset()
        total = torch.compile(lambda x: (x @ x).sin().sum(), backend="fusewire", dynamic=dynamic)(x)
        gradients = [torch.autograd.grad(total, x, retain_graph=True) for _ in range(2)]
        torch.testing.assert_close(*gradients)


def test_control_flow_and_checkpoints():
    def fn(x):
        y = torch.utils.checkpoint.checkpoint(two_steps, x, use_reentrant=False)
        return torch.cond(y.sum() > 0, torch.exp, torch.tanh, (y,))

    x = torch.randn(8, requires_grad=True)
    cold, warm = again(fn, x), again(fn, x)
    assert not warm.scheduled
    assert warm.graphs == cold.graphs


@pytest.mark.parametrize("first", PLACEMENTS)
def test_how_inputs_alias(first):
    for name in (first, *PLACEMENTS):
        torch.compiler.reset()
        agrees(torch.compile(update, backend="fusewire"), update, PLACEMENTS[name])


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_offset_of_an_input(dynamic):
    def fn(x):
        x.as_strided((2,), (1,), 9).add_(1)
        return x.as_strided((3,), (2,), 8) * 2

    for start in (2, 4, 0, 2):
        torch.compiler.reset()
        compiled = torch.compile(fn, backend="fusewire", dynamic=dynamic)
        agrees(compiled, fn, lambda buffer, start=start: (buffer[start : start + 16],))


def test_the_value_of_a_float():
    def fn(x, limit):
        return (x / limit).clamp(-limit, limit)

    for limits in ((0.5, 2.0, 3.5), (0.5, 0.75, 2.0)):
        torch.compiler.reset()
        compiled = torch.compile(fn, backend="fusewire")
        for limit in limits:
            x = torch.randn(5) * 9
            torch.testing.assert_close(compiled(x, limit), fn(x, limit))


@pytest.mark.parametrize(("owner", "name"), [(torch, "sigmoid"), (torch.Tensor, "sigmoid")])
def test_a_function_of_pytorchs_that_is_replaced(owner, name, monkeypatch):
    x = torch.randn(8)
    for factor in (2, 3):
        replacement = torch.compiler.allow_in_graph(lambda x, factor=factor: x * factor)
        monkeypatch.setattr(owner, name, replacement)
        again(lambda x: torch.nn.functional.sigmoid(x) + torch.sigmoid(x), x)


def test_flushing_of_denormals():
    def fn(x):
        return (x + 1e-40).log()

    torch.set_flush_denormal(True)
    try:
        torch.compile(fn, backend="fusewire")(torch.zeros(4))
    finally:
        torch.set_flush_denormal(False)
    again(fn, torch.zeros(4))


@pytest.mark.parametrize(
    "fn", [torch.linalg.inv, torch.linalg.cholesky, lambda a: torch.linalg.solve(a, a[0])]
)
def test_operators_that_check_for_errors(fn):
    a = (torch.eye(4) * 3 + 1).requires_grad_()
    for _ in range(2):
        again(lambda a: fn(a) * 2, a)
