"""Calls that skip AOTAutograd's wrappers, and those that must not."""

import sys

import pytest
import torch

from harness.checking import assert_same, layouts


def turns_gradients_off(x):
    torch.set_grad_enabled(False)
    return x + 1


FUNCTIONS = {
    "plain": lambda x: (x @ x).relu(),
    "several": lambda x: (x + 1, x.sum()),
    "returns_a_view": lambda x: (x[1:], x + 1),
    "returns_its_input": lambda x: (x.contiguous(), x + 1),
    "mutates": lambda x: x.mul_(2) + 1,
    "transposes_in_place": lambda x: x.t_() + 1,
    "turns_gradients_off": turns_gradients_off,
}


def files_that_run(fn, *args):
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename.rpartition("/")[2]))
    try:
        fn(*args)
    finally:
        sys.setprofile(None)
    return files


@pytest.mark.parametrize("name", FUNCTIONS)
def test_traced_and_from_the_cache(name):
    def observed(fn):
        x = torch.arange(9.0).reshape(3, 3).clone()
        with torch.enable_grad():
            results = fn(x)
            mode = torch.is_grad_enabled()
        tensors = [x, *(results if isinstance(results, tuple) else [results])]
        return tensors, (layouts(tensors), x._version > 0, mode)

    want, facts = observed(FUNCTIONS[name])
    for _ in range(2):
        torch.compiler.reset()
        compiled = torch.compile(FUNCTIONS[name], backend="fusewire")
        got, seen = observed(compiled)
        assert_same(got, want, exact=True)
        assert seen == facts
        if name in ("plain", "several"):
            assert "runtime_wrappers.py" not in files_that_run(compiled, torch.ones(3, 3))


def test_no_history_is_recorded_inside_no_grad():
    def fn(x):
        with torch.no_grad():
            return x @ x

    x = torch.randn(3, 3, requires_grad=True)
    assert not torch.compile(fn, backend="fusewire")(x).requires_grad


def test_autocast_does_not_reach_a_matmul_that_is_kept_from_it():
    def fn(x):
        with torch.autocast("cpu", enabled=False):
            return x @ x

    x = torch.randn(3, 3)
    with torch.autocast("cpu"):
        torch.testing.assert_close(torch.compile(fn, backend="fusewire")(x), fn(x))
