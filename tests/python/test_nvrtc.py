"""Code that a release of NVRTC has trouble with."""

import subprocess
import sys
from pathlib import Path

PACKS = """
import torch, engines

def statistics(a, b, c, d):
    return torch.var_mean(a, 1), torch.var_mean(b, 1), c.max(1), d.softmax(1)

def gather_with_a_tail(table, at, other):
    picked = table[2].gather(0, at % 5005)
    return picked, at.abs(), picked.expand(3, -1).erf(), other + 1

rows = [torch.empty(5, 128 * warps) for warps in (3, 5, 6, 7)]
gathered = [torch.empty(3, 5005).half(), torch.empty(5005).long(), torch.empty(9)]
for fn, operands in [(statistics, rows), (gather_with_a_tail, gathered)]:
    (graph,) = engines.plan(fn, operands)
    print(*(kernel["tiling"] for kernel in graph["kernels"]))
"""


def test_packs_compile_in_finite_time():
    """NVRTC 13.0 never finishes these if their pointers are declared to be global."""
    command = [sys.executable, "-c", PACKS]
    output = subprocess.check_output(command, cwd=Path(__file__).parent, text=True, timeout=120)
    statistics, gather = output.splitlines()
    assert all(f"x {32 * warps} threads" in statistics for warps in (3, 5, 6, 7))
    assert statistics.startswith("pack of 4")
    assert gather.startswith("pack of")
