"""The benchmark over PyTorch's databases of operators and modules."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sweep import databases, report
from sweep.enlarging import elements_in
from workload import Skipped, built

ELEMENTS = 1 << 14
BUILDERS = {b.__name__: b for b in databases.workloads("large", ELEMENTS, gpu_factor=8)}


@pytest.mark.parametrize("name", ["add", "F.avg_pool2d", "index_select", "nn.LayerNorm"])
def test_a_sample_grows_to_the_size_that_is_asked_for(name):
    work = built(BUILDERS[f"{name}:large"], "cpu")
    assert work.train
    assert ELEMENTS / 4 <= elements_in((work.args, work.fn(*work.args))) <= ELEMENTS * 4


def test_the_second_layout_of_an_image_is_channels_last():
    (image, *_), _ = built(BUILDERS["F.avg_pool2d:large:relaid"], "cpu").args
    assert image.is_contiguous(memory_format=torch.channels_last)
    assert not image.is_contiguous()


def test_an_operator_with_no_tensor_to_grow_is_skipped():
    with pytest.raises(Skipped, match="no sample"):
        built(BUILDERS["arange:large"], "cpu")


def test_listing_the_workloads_does_not_import_the_databases():
    script = "import sys, sweep.small; sys.exit('torch.testing._internal.opinfo' in sys.modules)"
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(databases.__file__).parents[1], check=True
    )


def rows_of(name, ms, fallbacks=()):
    shared = {"suite": "large", "workload": name}
    yield {**shared, "backend": "eager", "ms": 1.0}
    yield {**shared, "backend": "fusewire", "ms": ms, "kernels": 1, "fallbacks": list(fallbacks)}


@pytest.mark.parametrize(("bound", "status"), [(0.4, 0), (0.6, 1)])
def test_the_report_sorts_and_bounds_what_is_lowered(bound, status, tmp_path, monkeypatch, capsys):
    rows = [*rows_of("fast", 0.25), *rows_of("slow", 2), *rows_of("not ours", 10, ["aten.fft"])]
    path, image = tmp_path / "rows.jsonl", tmp_path / "sweep.png"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    monkeypatch.setattr(sys, "argv", ["report", str(path), f"--worst={bound}", f"--plot={image}"])
    assert report.main() == status
    assert "geomean 1.41\n   0.50  slow\n   4.00  fast" in capsys.readouterr().out
    assert image.read_bytes().startswith(b"\x89PNG")
