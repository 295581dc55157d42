"""The benchmarks' runner, and the comparison of its rows."""

import json
import os
import subprocess
import sys
from unittest import mock

import pytest
import torch

import compare
import race
import steady_state
from backends import settings_of
from harness.paths import ROOT
from steps import Trial, make_step
from workload import Workload

CALLS = str(ROOT / "benchmarks/suites/calls.py")
TROUBLE = """
import os, time
import torch
from suites.calls import add_relu
from workload import Workload

def raises(t):
    raise KeyError("no such weight")

def dies(t):
    os._exit(7)

def hangs(t):
    time.sleep(1000)

def not_traceable(t):
    return Workload(lambda x: torch._dynamo.graph_break() or x + 1, (t.randn(4),))

WORKLOADS = [raises, dies, hangs, not_traceable, add_relu]
"""


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["none.py"], "none.py is not a Python file"),
        ([str(ROOT / "benchmarks/timing.py")], "lists no WORKLOADS"),
        ([CALLS, "--only=add_relu,typo"], "no workload is named 'typo'"),
        ([CALLS, CALLS], "more than one workload is named 'add_relu'"),
        ([CALLS, "--backends=eager,typo"], "no backend is named 'typo'"),
        ([CALLS, "--backends=eager,eager"], "listed twice"),
        ([CALLS, "--backends=eager:fusion=false"], "takes no mode or option"),
        ([CALLS, "--backends=fusewire:fusion=False"], "with a JSON value"),
        ([CALLS, "--rounds=0"], "0 is not above 0"),
        ([CALLS, "--first-calls", "--batch=2"], "--batch has no meaning"),
        ([CALLS, "--own-limit=2"], "needs --first-calls"),
        ([CALLS, "--json=none/rows.jsonl"], "cannot write to none/rows.jsonl"),
    ],
)
def test_a_bad_request_names_its_cause(words, cause, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["race.py", *words])
    with mock.patch.dict(os.environ), pytest.raises(SystemExit, match="2"):
        race.main()
    assert cause in capsys.readouterr().err


def test_backends_take_a_mode_or_options():
    assert settings_of("inductor:max-autotune") == {"backend": "inductor", "mode": "max-autotune"}
    options = settings_of("fusewire:fusion=false:overlap_mib=8")["options"]
    assert options == {"fusion": False, "overlap_mib": 8}


def batch_norm(t):
    return Workload(torch.nn.BatchNorm1d(4), (t.randn(8, 4, grad=True),), train=True)


def counter(t):
    def fn():
        x.add_(1)

    x = t.randn(4)
    return Workload(fn, (), state=[x])


@pytest.mark.parametrize("build", [batch_norm, counter])
def test_updates_are_checked_from_the_same_start(build):
    trial = Trial(build, "cpu")

    def error_after(count):
        work = trial.from_the_start()
        step = make_step(work, work.fn)
        return trial.check(work, step, [step() for _ in range(count)][-1])["error"]

    assert error_after(2) > 0.1
    assert error_after(1) == 0


def run_race(folder, *words):
    rows = folder / "rows.jsonl"
    command = [sys.executable, race.__file__, *words, "--device=cpu", f"--json={rows}"]
    done = subprocess.run(command, capture_output=True, text=True)
    found = map(json.loads, rows.read_text().splitlines())
    return done.returncode, {(row["workload"], row["backend"]): row for row in found}


@pytest.mark.long
def test_a_failure_hides_no_other_result(tmp_path):
    (tmp_path / "trouble.py").write_text(TROUBLE)
    flags = ["--backends=eager,trace", "--jobs=2", "--patience=20", "--rounds=2"]
    code, rows = run_race(tmp_path, tmp_path / "trouble.py", *flags)
    assert code == 1
    assert "no such weight" in rows["raises", "eager"]["failed"]
    assert "code 7" in rows["dies", "eager"]["failed"]
    assert "--patience" in rows["hangs", "eager"]["failed"]
    assert "Unsupported" in rows["not_traceable", "trace"]["failed"]
    for key in [("not_traceable", "eager"), ("add_relu", "eager"), ("add_relu", "trace")]:
        assert len(rows[key]["rounds_ms"]) == 2
        assert rows[key]["error"] == 0


def test_a_workload_that_dies_does_not_take_its_batch_with_it(tmp_path):
    (tmp_path / "trouble.py").write_text(TROUBLE)
    flags = ["--backends=eager", "--only=dies,add_relu", "--batch=2", "--rounds=1"]
    _, rows = run_race(tmp_path, tmp_path / "trouble.py", *flags)
    assert "code 7" in rows["dies", "eager"]["failed"]
    assert rows["add_relu", "eager"]["error"] == 0


@pytest.mark.long
def test_first_calls_start_from_empty_caches(tmp_path):
    flags = ["--only=add_relu", "--backends=fusewire", "--dynamic", "--own-limit=1e-6", "--saved"]
    code, rows = run_race(tmp_path, CALLS, "--first-calls", *flags)
    row = rows["add_relu", "fusewire"]
    assert row["first_s"] > row["own_s"] == sum(row["stages"].values()) > 0
    assert row["warm_s"] > 0
    assert row["saved_s"] > 0
    assert (code, row["failed"]) == (1, "our own stages took over 1e-06 s")


def row(backend, ms, **fields):
    stamp = {"workload": "one", "backend": backend, "run": "a", "suite": "some", "suite_size": 1}
    return stamp | {"ms": ms, "error": 0.0, "tensor_error": 0.0} | fields


@pytest.mark.parametrize(
    ("ours", "flags", "code"),
    [
        ({}, ["--geomean=1.9"], 0),
        ({}, ["--worst=2.1"], 1),
        ({"error": 0.02}, [], 1),
        ({"error": float("nan")}, [], 1),
        ({"tensor_error": 0.2}, [], 1),
        ({"run": "b"}, [], 1),
        ({"suite_size": 2}, [], 1),
        ({"copy_share": 0.8}, ["--share=0.7"], 0),
        ({"copy_share": 0.6}, ["--share=0.7"], 1),
        ({"rounds_ms": [1, 1, 4]}, ["--paired", "--geomean=1.9"], 1),
    ],
)
def test_comparison(ours, flags, code, tmp_path, monkeypatch):
    elsewhere = row("inductor", 9, workload="two", suite="other")
    rows = [row("inductor", 2, rounds_ms=[1, 2, 4]), row("fusewire", 1, **ours), elsewhere]
    path = tmp_path / "rows.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    monkeypatch.setattr(sys, "argv", ["compare.py", str(path), "--suite=some", *flags])
    assert compare.main() == code


def test_inductor_may_tune_while_it_times_a_choice(monkeypatch):
    from torch._inductor.runtime.benchmarking import benchmarker

    monkeypatch.setattr(benchmarker, "benchmark_gpu", lambda choice, **_: choice())
    pool = mock.MagicMock()
    steady_state.let_inductor_tune_alone(pool)
    assert benchmarker.benchmark_gpu(lambda: benchmarker.benchmark_gpu(lambda: 7)) == 7
    pool.alone.assert_called_once()
