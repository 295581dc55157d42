"""How NVRTC is run, and code that a release of it has trouble with."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import pytest
import torch

from fusewire import _core
from fusewire._runtime import host
from harness import engines, fresh_processes
from harness.paths import TESTS

PACKS = """
import torch
from harness import engines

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
    output = subprocess.check_output(command, cwd=TESTS, text=True, timeout=120)
    statistics, gather = output.splitlines()
    assert all(f"x {32 * warps} threads" in statistics for warps in (3, 5, 6, 7))
    assert statistics.startswith("pack of 4")
    assert gather.startswith("pack of")


def test_many_kernels_at_once_are_built_by_further_processes(monkeypatch):
    monkeypatch.setenv("FUSEWIRE_CACHE_MIB", "0")
    compile_graph, requests = _core.compile, []
    monkeypatch.setattr(
        _core, "compile", lambda *given: requests.append(given) or compile_graph(*given)
    )
    widths = range(1001, 1009)
    in_turn = [
        engines.plan(lambda x: x.softmax(0), (torch.empty(n, 8),), dynamic=False)[0] for n in widths
    ]
    unused = _core.Platform.cuda(_core.Target.card("h100"), host.nvrtc_files())
    before = fresh_processes.child_page_faults()
    with ThreadPoolExecutor(len(requests)) as threads:
        at_once = threads.map(lambda given: compile_graph(*given[:4], unused, *given[5:]), requests)
    for made, graph in zip(at_once, in_turn, strict=True):
        # A site is an address, which only the report's stopwatch needs.
        assert made.report()["kernels"] == [{**kernel, "site": ANY} for kernel in graph["kernels"]]
    assert fresh_processes.child_page_faults() > before


def test_ctrl_c_stops_nvrtc_within_a_second(monkeypatch):
    def fn(x):
        for i in range(60):
            x = (x.sin() + i).lgamma()
        return x

    def interrupted(*given):
        timer.start()
        started.append(time.process_time())
        return compile_graph(*given)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    timer, started = threading.Timer(1, signal.raise_signal, [signal.SIGINT]), []
    compile_graph = _core.compile
    monkeypatch.setattr(_core, "compile", interrupted)
    with pytest.raises(KeyboardInterrupt):
        engines.plan(fn, (torch.empty(4096, 4096),))
    assert time.process_time() - started[0] < 2
