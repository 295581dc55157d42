"""The manual's commands that measure. At full size they take a GPU for half an hour."""

import argparse
import runpy
import shutil
import subprocess
import sys

import pytest

from harness.manual import PAGES, commands_in
from harness.marks import needs_gpu
from harness.paths import ROOT

COMMANDS = [words[1:] for page in PAGES for words in commands_in(page) if words[0] == "python"]
NARROWING = {
    "bandwidth.run": "--patterns softmax --widths 1024 --dtypes bfloat16 --workers 2",
    "tests/cases/run_cases.py": "--only shifted_self_copy",
    "tests/cases/run_scenarios.py": "--only jagged_input",
}
ONLY_FOR_A_GPU = {"gpu_ms", "bandwidth.run", "estimates.py", "fit_costs.py"}


def script_of(words):
    return words[1] if words[0] == "-m" else words[0]


def folder_for(words, root):
    return root if words[0].startswith("tests/") else root / "benchmarks"


class Parsed(Exception):
    pass


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("words", COMMANDS, ids=script_of)
def test_arguments_are_known(words, monkeypatch):
    parse = argparse.ArgumentParser.parse_args

    def stop_after_parsing(parser):
        raise Parsed(parse(parser))

    is_module = words[0] == "-m"
    monkeypatch.chdir(folder_for(words, ROOT))
    monkeypatch.setattr(sys, "argv", words[is_module:])
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", stop_after_parsing)
    assert all((folder_for(words, ROOT) / w).exists() for w in words if w.endswith(".py"))
    with pytest.raises(Parsed):
        (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")


def sequences():
    """Commands that name one file of rows, or its twin for the other device, belong together."""
    by_rows = {}
    for place, words in enumerate(COMMANDS):
        rows = next((word for word in words if word.endswith((".jsonl", ".json"))), str(place))
        by_rows.setdefault(rows.removeprefix("gpu_").removeprefix("cpu_"), []).append(words)
    for commands in by_rows.values():
        is_for_a_gpu = any(ONLY_FOR_A_GPU.intersection(words) for words in commands)
        name = script_of(commands[0]) + "-gpu" * is_for_a_gpu
        yield pytest.param(commands, id=name, marks=[needs_gpu] * is_for_a_gpu)


def shrink_suites(words, folder):
    """One tiny workload stands in for those of each suite, under the name that is asked for."""
    suites = [folder / word for word in words if word.startswith(("suites/", "sweep/"))]
    names = [suite.stem for suite in suites]
    if suites and "--only" in words:
        names = words[words.index("--only") + 1].split(",")
    calls = (ROOT / "benchmarks/suites/calls.py").read_text()
    for suite, name in zip(suites, names, strict=True):
        suite.write_text(f"{calls}\ndel WORKLOADS[1:]\nWORKLOADS[0].__name__ = {name!r}")


@pytest.mark.long
@pytest.mark.parametrize("commands", list(sequences()))
def test_it_runs_on_a_small_workload(commands, tmp_path):
    for folder in ("benchmarks", "tests/cases", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for words in commands:
        folder = folder_for(words, tmp_path)
        shrink_suites(words, folder)
        command = [sys.executable, *words, *NARROWING.get(script_of(words), "").split()]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "failed=" not in done.stdout
    assert done.stdout
