"""The scenarios of tests/cases, each in new processes that share one empty cache."""

import subprocess
import sys

import pytest

import run_scenarios
import scenarios
import starting
from harness.marks import needs_gpu

RUNS = [
    pytest.param(module, name, device, marks=[*length, *marks], id=f"{name}-{label}")
    # The tests of the caches and of options also cover what `starting` does.
    for module, length in ((scenarios, []), (starting, [pytest.mark.long]))
    for name, scenario in module.SCENARIOS.items()
    for device, label, marks in (("cpu", "cpu", []), ("cuda", "gpu", [needs_gpu]))
    if scenario.device in (None, device)
]


@pytest.mark.parametrize(("module", "name", "device"), RUNS)
def test_scenario(module, name, device):
    command = [sys.executable, run_scenarios.__file__, module.__file__, "--backend", "fusewire"]
    command += ["--device", device, "--only", name]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "1 passed, 0 failed\n"
