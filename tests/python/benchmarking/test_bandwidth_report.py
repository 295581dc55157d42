"""The bandwidth benchmark's summary, on rows made up here."""

import json
import sys

import pytest
from matplotlib.image import imread

import timing
from bandwidth import report


def row(share, backend="fusewire", moved=300e6, **fields):
    point = {"pattern": "softmax", "train": False, "dtype": "bfloat16", "rows": 64, "width": 257}
    speed = {"bytes": moved, "gpu_ms": moved / 3e9 / share, "copy_gb_s": 3000, "error": 0.0}
    return point | {"backend": backend} | speed | fields


@pytest.fixture
def summarise(tmp_path, monkeypatch):
    def exit_code(rows, *flags):
        path = tmp_path / "rows.jsonl"
        path.write_text("\n".join(map(json.dumps, rows)))
        monkeypatch.setattr(sys, "argv", ["report", str(path), *flags])
        return report.main()

    return exit_code


@pytest.mark.parametrize(
    ("rows", "code"),
    [
        pytest.param([row(0.9)], 0, id="fast"),
        pytest.param([row(0.9), row(0.7)], 1, id="mean too low"),
        pytest.param([row(1.0)] * 9 + [row(0.5)], 1, id="one dip"),
        pytest.param([row(0.9), row(0.1, moved=1e6)], 0, id="small points do not count"),
        pytest.param([row(0.9), row(0.1, "inductor", error=1.0)], 0, id="nor does the peer"),
        pytest.param([row(0.9, "inductor")], 1, id="nothing of ours"),
        pytest.param([row(0.9, error=0.5)], 1, id="wrong"),
        pytest.param([row(0.9, error=float("nan"))], 1, id="not a number"),
        pytest.param([row(0.9), row(0.9, failed="why", gpu_ms=None)], 1, id="failed"),
    ],
)
def test_exit_code(summarise, rows, code):
    assert summarise(rows, "--geomean=0.85", "--worst=0.6") == code


def test_table_and_plot(summarise, tmp_path, capsys):
    image = tmp_path / "bandwidth.png"
    rows = [row(0.9), row(0.4, width=1024), row(0.5, "inductor"), row(0.2, moved=1e6, train=True)]
    assert summarise(rows, f"--plot={image}") == 0
    printed = capsys.readouterr().out
    assert ["all", "60%", "40%", "50%", "50%"] in [line.split() for line in printed.splitlines()]
    assert "1 large points against inductor: geomean 1.80x, 0 under 0.95" in printed
    assert imread(image).std() > 0


def test_a_launch_that_waits_for_the_one_before_counts_only_its_own_time():
    spans = [(11.0, 32.0, "early"), (10.0, 30.0, "long"), (40.0, 41.0, "apart")]
    assert timing.without_overlaps(spans) == [("long", 20), ("early", 2), ("apart", 1)]
