import json

import pytest
import torch
import torch.nn.functional as F

import fusewire
from harness import engines
from harness.checking import param, randn


def explained(fn, *args, **settings):
    with fusewire.explain() as report:
        result = torch.compile(fn, backend="fusewire", **settings)(*args)
        if result.requires_grad:
            result.sum().backward()
    return report


def model(x, w):
    hidden = F.gelu(x @ w)
    return hidden.median(0).values[None].softmax(1)


def test_dict_lists_kernels_calls_and_fallbacks():
    data = explained(model, randn(8, 16), randn(16, 32)).to_dict()
    assert json.loads(json.dumps(data)) == data
    (graph,) = data["graphs"]
    assert graph["kind"] == "inference"
    assert [kernel["name"] for kernel in graph["kernels"]] == ["fw_gelu", "fw_softmax"]
    assert [call["operator"] for call in graph["library_calls"]] == ["aten.mm.default"]
    (fallback,) = graph["fallbacks"]
    assert fallback["operator"].startswith("aten.median")
    assert fallback["reason"] == "no lowering exists for it"
    assert "hidden = F.gelu(x @ w)" in graph["kernels"][0]["sources"][0]
    assert {"import", "lower", "fuse", "compile"} <= graph["seconds"].keys()


def test_text_names_what_the_dict_lists():
    text = str(explained(model, randn(8, 16), randn(16, 32)))
    for words in ("2 kernels, 1 library call and 1 fallback", "kernel fw_gelu", "test_report.py"):
        assert words in text


def test_training_records_both_graphs():
    graphs = explained(lambda x: x.sin() * 2, param(9)).to_dict()["graphs"]
    assert [graph["kind"] for graph in graphs] == ["forward", "backward"]


def test_a_refusal_has_its_reason():
    report = explained(lambda x: x / x.sum(1).flip(0)[:, None], randn(300, 300))
    (refusal,) = report.to_dict()["graphs"][0]["refusals"]
    assert refusal["kernels"] == [0, 1]
    assert refusal["reason"] == "index_mismatch"
    assert refusal["explanation"] in str(report)


def test_only_graphs_compiled_inside_are_recorded():
    fn = torch.compile(lambda x: x + 1, backend="fusewire")
    fn(randn(3))
    with fusewire.explain() as report:
        fn(randn(3))
    assert report.to_dict() == {"graphs": []}
    assert "No graph was compiled" in str(report)


@pytest.mark.parametrize("file", ['a "b" */ \\ ??/.py', "\x1b[2Jmodèle.py"])
def test_a_hostile_file_name_stays_text(file, engine):
    scope = {}
    exec(compile("def fn(x): return x.exp() + 1", file, "exec"), scope)
    x = randn(5).to(engines.device_of(engine))
    with fusewire.explain() as report:
        got = torch.compile(scope["fn"], backend=engines.backend(engine))(x)
    torch.testing.assert_close(got, scope["fn"](x))
    assert str(report).replace("\n", "").isprintable()
