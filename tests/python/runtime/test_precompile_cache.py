"""PyTorch's caching_precompile, which knows nothing of backends or options."""

import os
import subprocess
import sys

import torch

PROGRAM = """
import sys, torch
from torch._dynamo.utils import counters

torch._dynamo.config.caching_precompile = True

def noisy(x):
    y = x.sin()
    torch._dynamo.graph_break()
    return y + torch.rand_like(y)

def traces(**settings):
    counters.clear()
    torch.manual_seed(0)
    got = torch.compile(noisy, **settings)(torch.ones(9, requires_grad=True))
    torch.manual_seed(0)
    print(counters["stats"]["unique_graphs"], torch.allclose(got, noisy(torch.ones(9))))

SETTINGS = {
    "fill": {"backend": "fusewire"},
    "same": {"backend": "fusewire", "options": {"fusion": True}},
    "options": {"backend": "fusewire", "options": {"eager_random": True}},
    "backend": {"backend": "eager"},
}
for step in sys.argv[1:]:
    traces(**SETTINGS[step])
if step == "fill":
    torch.compiler.save_cache_artifacts()
"""


def test_an_entry_serves_only_the_options_that_it_was_made_with(tmp_path):
    script = tmp_path / "program.py"
    script.write_text(PROGRAM)
    variables = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "torch")}

    def run(*steps):
        command = [sys.executable, script, *steps]
        return subprocess.check_output(command, env=variables, text=True).splitlines()

    assert run("fill") == ["2 False"]
    if torch.__version__ < "2.12":  # It cannot trace a function whose entry it has loaded.
        lines = run("same") + run("options", "backend")
    else:
        lines = run("same", "options", "backend")
    assert lines == ["0 False", "2 True", "2 True"]
