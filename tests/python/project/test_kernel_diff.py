"""How tools/kernel_diff.py classifies the differences between two records."""

import json
import subprocess
import sys

import pytest

from kernel_records import ROOT, summary
from kernel_records.comparison import Difference, compare

CODE = "void fw_add(float* a, float* b) {\n  // add\n  a[0] = a[1] + b[0] * 2.5f;\n}"
KERNEL = {
    "name": "fw_add",
    "tiling": "pointwise, 4 lanes",
    "launches": 1,
    "estimated_seconds": 1e-6,
    "bytes": 64,
    "code": CODE,
}
CALL = {"operator": "aten.mm", "reason": "the library is as fast", "estimated_seconds": 1e-5}


def record(*kernels, name="add", **fields):
    kernels = [KERNEL | changes for changes in kernels or [{}]]
    plan = {"kind": "graph", "order": ["kernels"] * len(kernels) + ["aten.mm"], "peak_bytes": 64}
    return {name: {"h100": [plan | {"kernels": kernels, "library_calls": [CALL]} | fields]}}


def edited(old, new):
    return record({"code": CODE.replace(old, new)})


def run_tool(*words):
    command = [sys.executable, ROOT / "tools" / "kernel_diff.py", *words]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("after", "difference"),
    [
        (record(), Difference.EQUAL),
        (record({"name": "fw_sum", "code": CODE.replace("fw_add", "fw_sum")}), Difference.NAMES),
        (edited("b", "other"), Difference.NAMES),
        (edited("// add", "/* two\nlines */"), Difference.NAMES),
        (record({"estimated_seconds": 2e-6}), Difference.ESTIMATES),
        (record(library_calls=[CALL | {"estimated_seconds": 1}]), Difference.ESTIMATES),
        (record(library_calls=[CALL | {"reason": "no tiling"}]), Difference.PLAN),
        (record(peak_bytes=128), Difference.PLAN),
        (record({"tiling": "pointwise, 8 lanes"}), Difference.TILING),
        (edited("a[1]", "b[1]"), Difference.CODE),
        (edited("2.5f", "2.5"), Difference.CODE),
        (edited("float", "double"), Difference.CODE),
        (record({"launches": 2}), Difference.LAUNCHES),
        (record(order=["aten.mm", "kernels"]), Difference.LAUNCHES),
        ({"add": {"h100": [{"kind": "graph", "error": "no tiling"}]}}, Difference.LAUNCHES),
        ({"add": {"h100": []}}, Difference.LAUNCHES),
    ],
)
def test_a_program_counts_under_its_gravest_difference(after, difference):
    found = compare(record(), after)
    assert found.programs == {"add on h100": difference}
    assert found.is_harmless == (difference <= Difference.ESTIMATES)


def test_a_new_kernel_leaves_its_neighbours_equal():
    found = compare(record(), record({"code": "void first() {}"}, {}))
    assert found.kernels == {Difference.LAUNCHES: 1, Difference.EQUAL: 1}


def test_renames_and_programs_on_one_side_are_listed():
    found = compare(record() | record(name="old"), edited("b", "other") | record(name="new"))
    assert (found.only_before, found.only_after) == (["old on h100"], ["new on h100"])
    assert found.is_harmless
    assert "  b -> other (1)" in summary.lines(found, 0)


def test_the_command_prints_a_diff_and_fails(tmp_path):
    files = tmp_path / "a.json", tmp_path / "b.json"
    for file, contents in zip(files, (record(), edited("+", "-")), strict=True):
        file.write_text(json.dumps(contents))
    done = run_tool("compare", *files)
    assert done.returncode == 1
    assert "\n+  a[0] = a[1] - b[0] * 2.5f;\n" in done.stdout
    assert run_tool("compare", *files, "--only", "absent").returncode == 2


@pytest.mark.long
def test_replayed_graphs_give_the_record_of_traced_ones(tmp_path):
    files = tmp_path / "traced.json", tmp_path / "replayed.json"
    for file in files:
        done = run_tool("record", file, "--only=large/norm_of_short", "--graphs", tmp_path)
        assert done.returncode == 0, done.stderr
    traced, replayed = (json.loads(file.read_text()) for file in files)
    assert traced == replayed
    for target, (joint, forward, backward) in traced["large/norm_of_short_rows"].items():
        assert joint["saved"]
        for graph in (forward, backward):
            assert ("threads" in graph["kernels"][0]["tiling"]) == (target != "cpu")
