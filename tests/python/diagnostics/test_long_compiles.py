"""A long compile shows that it is alive, and Ctrl-C stops it."""

import os
import pty
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
import torch

import fusewire
from fusewire._support import progress
from harness import fresh_processes
from harness.fresh_processes import first_call


def slow_compiler(folder, seconds):
    script = folder / "c++"
    script.write_text(f'#!/bin/sh\nsleep {seconds} &\necho $! > "$0.pid"\nwait\nexec g++ "$@"\n')
    script.chmod(0o700)
    return script


def printed_while_compiling(open_ends):
    progress.SECONDS_OF_SILENCE = 0.5
    reader, writer = open_ends()
    with open(writer, "w") as sys.stderr:
        first_call(torch.sin, torch.randn(8))
        print("end", file=sys.stderr, flush=True)
        printed = b""
        while b"end" not in printed:
            printed += os.read(reader, 1 << 16)
    sys.stderr = sys.__stderr__
    return printed.decode().strip("\r\n")


@pytest.mark.parametrize("open_ends", [pty.openpty, os.pipe], ids=["terminal", "pipe"])
def test_progress_is_for_terminals(tmp_path, open_ends):
    environment = {"CXX": slow_compiler(tmp_path, 1.5), "TERM": "xterm"}
    printed = fresh_processes.run(
        printed_while_compiling, open_ends, FUSEWIRE_CACHE_DIR=tmp_path / "cache", **environment
    )
    if open_ends is os.pipe:
        assert printed == "end"
    else:
        assert " s, inference graph: building kernels, 0 of 1 done" in printed
        assert printed.endswith(progress.CLEAR_LINE + "end")


def is_running(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def interrupted_and_compiled_again(pid_file, kernels):
    def press_ctrl_c():
        while not pid_file.exists():
            time.sleep(0.01)
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGINT)

    def fn(x):
        return sum(x[: n + 2].softmax(0).max() for n in range(kernels))

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_ctrl_c).start()
    with pytest.raises(KeyboardInterrupt):
        first_call(fn, torch.randn(64))
    assert time.time() - pid_file.stat().st_mtime < 30
    assert not is_running(pid_file.read_text().strip())
    del os.environ["CXX"]
    return first_call(fn, torch.randn(64))


@pytest.mark.parametrize("kernels", [1, 12])
def test_ctrl_c_stops_the_compiler_and_leaves_nothing_behind(tmp_path, kernels):
    (tmp_path / "scratch").mkdir()
    start = fresh_processes.run(
        interrupted_and_compiled_again,
        tmp_path / "c++.pid",
        kernels,
        CXX=slow_compiler(tmp_path, 200),
        TMPDIR=tmp_path / "scratch",
        FUSEWIRE_CACHE_DIR=tmp_path / "cache",
    )
    assert start.ran_compiler
    assert not list(tmp_path.glob("scratch/fusewire*"))


def forward_of_a_large_graph():
    """Only its backward has kernels."""

    def fn(x):
        for _ in range(60):
            x = x @ x.t() @ x
        return x

    x = torch.eye(4, requires_grad=True)
    return torch.compile(fn, backend="fusewire")(x), x


def backward_after_a_pause():
    y, x = forward_of_a_large_graph()
    for thread in threading.enumerate():
        if thread.name == "fusewire":
            thread.join()
    before = fresh_processes.child_page_faults()
    with fusewire.explain() as report:
        torch.autograd.grad(y, x, torch.zeros(4, 4))
    return report.to_dict()["graphs"], fresh_processes.child_page_faults() - before


def test_a_large_backward_is_built_while_the_program_goes_on(tmp_path):
    (graph,), work_of_compilers = fresh_processes.run(
        backward_after_a_pause, FUSEWIRE_CACHE_DIR=tmp_path
    )
    assert graph["kernels"]
    assert "wait" in graph["seconds"]
    assert work_of_compilers == 0


def leave_while_building(pid_file):
    forward_of_a_large_graph()
    while not pid_file.exists():
        time.sleep(0.01)


def test_a_program_that_ends_does_not_wait_for_its_backward(tmp_path):
    environment = {"CXX": slow_compiler(tmp_path, 200), "FUSEWIRE_CACHE_DIR": tmp_path / "cache"}
    process = fresh_processes.CONTEXT.Process(
        target=fresh_processes.call_in,
        args=(environment, leave_while_building, [tmp_path / "c++.pid"]),
    )
    process.start()
    process.join(100)
    assert process.exitcode == 0
    assert not is_running((tmp_path / "c++.pid").read_text().strip())
