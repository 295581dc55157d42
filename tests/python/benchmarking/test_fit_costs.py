"""The script that fits the cost model's factors, on times that the model itself has made up."""

import json
import re

import pytest

import cost_samples
import fit_costs
from fusewire import _core

GPU = [90, 132, 3000, 50 << 20]


def program(size):
    square = f"bf16[{size}, {size}] cuda0"
    return f"""
        buffer b0 {square}
        buffer b1 {square}
        buffer b2 {square}
        input (b0)
        library 0 "aten.mm.default" (b0, b0) gives (b1) as matmul plain
        loop cuda0 (i0 < {size * size}) {{
          %0 = load bf16 b1[i0]
          store bf16 b2[i0] %0 over i0
        }}
        output (b2)
    """


def test_it_finds_the_factors_behind_the_times(tmp_path, capsys):
    gpu = _core.Target.gpu(*GPU)
    hidden = {"library_matmul_share": 0.6, "launch_ns": 3500}
    samples = [
        {"group": "any", "name": f"{size}", "program": text, "nodes": [node], "ns": ns}
        for size in (256, 1024, 4096, 8192)
        for text in [program(size)]
        for node, ns in enumerate(_core.Program.read(text).estimates(gpu, gpu.factors() | hidden))
    ]
    (tmp_path / "samples.json").write_text(json.dumps({"target": GPU, "samples": samples}))
    fit_costs.fit(tmp_path / "samples.json", "^library_matmul_share|^launch_ns")
    found = re.findall(r"^(\w+) = (\S+)", capsys.readouterr().out, re.MULTILINE)
    assert {name: float(value) for name, value in found} == pytest.approx(hidden, rel=0.03)


def test_the_nodes_of_a_text_are_counted_in_order():
    text = 'library 0 "f" () gives ()\nloop cpu () {\n}\nfrom 1\npacked\nloop cpu () {\n}\n'
    assert cost_samples.statements(text) == ["library", "loop", "packed"]
