"""PyTorch's caching_precompile, which knows nothing of backends or options."""

import os
import subprocess
import sys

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

if sys.argv[1] == "fill":
    traces(backend="fusewire")
    torch.compiler.save_cache_artifacts()
else:
    traces(backend="fusewire", options={"fusion": True})
    traces(backend="fusewire", options={"eager_random": True})
    traces(backend="eager")
"""


def test_an_entry_serves_only_the_options_that_it_was_made_with(tmp_path):
    script = tmp_path / "program.py"
    script.write_text(PROGRAM)
    variables = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "torch")}

    def run(step):
        return subprocess.check_output([sys.executable, script, step], env=variables, text=True)

    assert run("fill") == "2 False\n"
    assert run("use") == "0 False\n2 True\n2 True\n"
