"""Code that a release of NVRTC has trouble with."""

import subprocess
import sys
from pathlib import Path

PACKED_STATISTICS = """
import torch, engines

def fn(a, b, c, d):
    return torch.var_mean(a, 1), torch.var_mean(b, 1), c.max(1), d.softmax(1)

rows = [torch.empty(5, 128 * warps) for warps in (3, 5, 6, 7)]
(graph,) = engines.plan(fn, rows)
print(*(kernel["tiling"] for kernel in graph["kernels"]))
"""


def test_a_pack_of_rows_whose_warps_are_no_power_of_two():
    """NVRTC 13.0 never returns if this code picks between a shared and a local address."""
    command = [sys.executable, "-c", PACKED_STATISTICS]
    tilings = subprocess.check_output(command, cwd=Path(__file__).parent, text=True, timeout=120)
    assert "pack of 4" in tilings
    assert all(f"x {32 * warps} threads" in tilings for warps in (3, 5, 6, 7))
