"""Unrolled loops: the work of compiling them grows with their steps, and no faster."""

import itertools
import re
import time

import pytest
import torch

import unrolled
from fusewire import _core
from harness import engines
from harness.checking import check


def compile_alone(program, monkeypatch):
    """The CPU times of the start, of each look for an interrupt and of the end, graph by graph."""
    compile_graph, graphs = _core.compile, []

    def timed(graph, kernels, options, cpu, gpu, keep_text, _digest, _check):
        times = [time.process_time()]
        compilation = compile_graph(
            *(graph, kernels, options, cpu, gpu, keep_text, ""),
            lambda: times.append(time.process_time()),
        )
        graphs.append([*times, time.process_time()])
        return compilation

    with monkeypatch.context() as patch:
        patch.setattr(_core, "compile", timed)
        torch.compile(program.fn, backend=engines.backend("interpreter"))(program.x)
    return graphs


@pytest.mark.parametrize("name", unrolled.PROGRAMS)
def test_benchmarked_programs_are_right(engine, name):
    program = unrolled.PROGRAMS[name](24)
    check(engine, program.fn, program.x, dynamic=program.dynamic)


@pytest.mark.long
@pytest.mark.parametrize("build", [unrolled.row_writes, unrolled.stacked_slices])
def test_interrupts_are_looked_for_throughout(build, monkeypatch):
    (times,) = compile_alone(build(500), monkeypatch)
    assert max(later - earlier for earlier, later in itertools.pairwise(times)) < 0.25


@pytest.mark.parametrize(
    ("dim", "width", "dynamic"), [(0, 64, False), (0, 37, False), (1, 16, False), (0, 37, True)]
)
def test_steps_on_slices_share_kernels(engine, dim, width, dynamic):
    steps = 48

    def fn(x):
        for i in range(1, steps):
            x.select(dim, i).add_(x.select(dim, i - 1), alpha=0.5)
        return x

    x = torch.randn(steps, width).movedim(0, dim).contiguous()
    outcome = check(engine, fn, x, dynamic=dynamic)
    # Starts that differ within a line of the cache have code of their own.
    most = 2 if dim == 0 and width % 16 == 0 else 2 * 16
    *chained, last = outcome.kernels
    assert len({kernel["code"] for kernel in chained}) <= most

    # The last launch differs from an earlier one only in that it starts no other early.
    def work(kernel):
        return re.sub(r"fw_\w+|  fw::pdl_launch_dependents\(\);\n", "", kernel["code"])

    assert work(last) in map(work, chained)


def test_a_thin_slice_at_a_symbolic_start(engine):
    def fn(x):
        return x[-5:] * 2 + x[3:8]

    check(
        engine, fn, torch.randn(999), more=[(torch.randn(n),) for n in (10, 64, 69)], dynamic=True
    )


def test_independent_slices_share_one_body(engine):
    program = unrolled.stacked_slices(40)
    (kernel,) = check(engine, program.fn, program.x).kernels
    assert kernel["code"].count("fw::tanh") <= 4
