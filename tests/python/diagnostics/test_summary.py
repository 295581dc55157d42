"""What the report says of graph breaks, recompilations, and where the time goes."""

import pytest
import torch

import fusewire
from programs.slow_programs import broken_and_recompiled, measured_on_a_simulated_gpu


def test_each_graph_says_why_it_ends_and_why_it_was_compiled_again():
    report = broken_and_recompiled()
    first, rest, again, _ = graphs = report.to_dict()["graphs"]
    assert {graph["name"] for graph in graphs} == {"branching"}
    assert first["graph_break"]["source"].endswith(": if y.sum() > 0:")
    assert first["graph_break"]["reason"] == "Python branches on the value of a tensor"
    assert first["recompilation"] is rest["recompilation"] is rest["graph_break"] is None
    assert again["recompilation"]["reason"].startswith("tensor 'x' dtype mismatch")
    assert "slow_programs.py:" in again["recompilation"]["source"]
    assert "ends in a graph break: Python branches" in str(report)
    assert str(report).endswith(report.summary())
    assert "branches on the value of a tensor (x2)" in report.summary()
    assert report.summary().count("  recompilation: ") == 2


def test_a_guard_on_a_number_names_its_line():
    def scaled(x, mode):
        return x * 2 if mode == "double" else x + 1

    compiled = torch.compile(scaled, backend="fusewire")
    with fusewire.explain() as report:
        for mode in ("double", "other"):
            compiled(torch.ones(3), mode)
    cause = report.to_dict()["graphs"][1]["recompilation"]
    assert cause["reason"] == "mode == 'double'"
    assert cause["source"].endswith('return x * 2 if mode == "double" else x + 1')


@pytest.mark.skipif("name" not in torch.compile.__kwdefaults__, reason="needs a later torch")
def test_a_graph_has_the_name_that_it_was_given():
    with fusewire.explain() as report:
        torch.compile(lambda x: x + 1, backend="fusewire", name="encoder")(torch.ones(3))
    assert report.to_dict()["graphs"][0]["name"] == "encoder"
    assert "  from encoder\n" in str(report)


def test_calls_and_fallbacks_have_their_measured_times():
    with fusewire.explain(measure=True) as report:
        torch.compile(lambda x: (x @ x @ x).median(0), backend="fusewire")(torch.randn(64, 64))
    lines = str(report).splitlines()
    assert lines[lines.index("  library call aten.mm.default (x2)") + 1].endswith(" us in all")
    fallback = next(i for i, line in enumerate(lines) if line.startswith("  fallback aten.median"))
    assert lines[fallback + 1].startswith("    measured: ")
    assert "measured time of one run" in report.summary()
    assert "the host takes" not in report.summary()


def test_the_summary_compares_the_host_with_the_gpu():
    summary = measured_on_a_simulated_gpu().summary()
    assert (
        "the host takes 30.0 us to launch 10.0 us of GPU work, so the host is the limit" in summary
    )
