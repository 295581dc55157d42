"""A private name that a release of PyTorch lacks turns off only its feature."""

import subprocess
import sys

import pytest

import fusewire._backend  # noqa: F401  It defines every feature.
from fusewire._torch import names
from harness.paths import TESTS

PROGRAM = """
import pkgutil, sys, torch
import torch.nn.functional as F

hidden, resolve = sys.argv[1:], pkgutil.resolve_name
is_hidden = lambda path: path in hidden or hidden == ["all"]
pkgutil.resolve_name = lambda path: resolve(path + "_gone" if is_hidden(path) else path)
import fusewire._backend
from harness.checking import check, param, randn
from fusewire._torch.names import FEATURES

pkgutil.resolve_name = resolve
print(sum(not feature for feature in FEATURES))

def block(x, w):
    out = F.layer_norm(x @ w, (8,)).relu() * 2
    torch._dynamo.graph_break()
    out += x
    return out.relu_().t()

def update(x, y):
    x.add_(1)
    return F.interpolate(x[None, None], scale_factor=2.0), y.t()[1:] * 2

for _ in range(2):
    torch.compiler.reset()
    compiled = torch.compile(block, backend="fusewire")
    for rows in (4, 5, 6):
        args = param(rows, 8), param(8, 8)
        results = [torch.autograd.grad(fn(*args).square().sum(), args) for fn in (compiled, block)]
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
check("interpreter", update, randn(4, 4), randn(3, 5))
"""


def features_off_without(*hidden):
    command = [sys.executable, "-c", PROGRAM, *hidden]
    return int(subprocess.check_output(command, cwd=TESTS, text=True))


def test_this_release_has_every_name():
    assert [feature.missing for feature in names.FEATURES if not feature] == []


def test_programs_run_without_any_of_them():
    assert features_off_without("all") == len(names.FEATURES)


@pytest.mark.long
@pytest.mark.parametrize("feature", names.FEATURES, ids=lambda feature: feature.title)
def test_programs_run_without_one(feature):
    assert features_off_without(feature.paths[-1]) >= 1
