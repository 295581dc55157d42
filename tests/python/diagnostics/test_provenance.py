"""Every launch and buffer leads back to its operators, module and line."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fusewire
from harness import engines, fresh_processes
from harness.marks import needs_gpu


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.act = nn.LayerNorm(64), nn.Linear(64, 64), nn.ReLU()

    def forward(self, x):
        return x + F.dropout(self.act(self.up(self.norm(x))))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.loss = nn.ModuleList([Block(), Block()]), nn.CrossEntropyLoss()

    def forward(self, x, targets):
        for block in self.blocks:
            x = block(x)
        return self.loss(x, targets)


def trained(backend="fusewire", device="cpu", **settings):
    compiled = torch.compile(Model().to(device), backend=backend)
    args = torch.randn(256, 64, device=device), torch.zeros(256, dtype=torch.int64, device=device)
    with fusewire.explain(**settings) as report:
        compiled(*args).backward()
    return report, lambda: compiled(*args).backward()


def test_forward_and_backward_lead_back(engine):
    report, _ = trained(engines.backend(engine), engines.device_of(engine))
    for graph in report.to_dict()["graphs"]:
        for entry in graph["kernels"] + graph["library_calls"] + graph["buffers"]:
            assert all("test_provenance.py" in source for source in entry["sources"])
            assert entry["sources"] and entry["modules"], entry["operators"]
            operators = [graph["operations"][place]["operator"] for place in entry["operations"]]
            assert operators == entry["operators"]
        assert {call["modules"][0] for call in graph["library_calls"]} == {
            "blocks.0.up",
            "blocks.1.up",
        }
        steps = graph["timeline"]
        assert max(step["bytes_in_use"] for step in steps) == graph["peak_bytes"]
        for place, step in enumerate(steps):
            alive = [b for b in graph["buffers"] if b["steps"][0] <= place <= b["steps"][1]]
            assert sum(buffer["bytes"] for buffer in alive) >= step["bytes_in_use"]
            assert all(need < place for need in step["needs"])


def whole_report(folder):
    report, _ = trained()
    report.save_html(folder / "page.html")
    graphs = report.to_dict()["graphs"]
    was_scheduled = any(graph.pop("seconds")["fuse"] for graph in graphs[:1])
    return was_scheduled, [graphs[0], graphs[1]["kernels"], report.to_fx(0).code]


def test_a_cache_hit_has_the_whole_report(tmp_path):
    cold, warm = (
        fresh_processes.run(whole_report, tmp_path, FUSEWIRE_CACHE_DIR=tmp_path) for _ in range(2)
    )
    assert (cold[0], warm[0]) == (True, False)
    assert warm[1] == cold[1]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu, id="gpu")])
def test_the_profiler_shows_their_names(device):
    report, step = trained(device=device)
    with torch.profiler.profile() as profile:
        step()
    names = {event.name for event in profile.events()}
    for graph in report.to_dict()["graphs"]:
        assert {kernel["name"] for kernel in graph["kernels"]} <= names
    if device == "cpu":
        assert "fusewire::aten.addmm.default in blocks.1.up" in names


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu, id="gpu")])
def test_measuring(device):
    x = torch.randn(4096, 4096 if device == "cpu" else 32768, device=device)
    compiled = torch.compile(lambda x: (x * 2, x[:8, :8] @ x[:8, :8]), backend="fusewire")
    with fusewire.explain(measure=True) as report, fusewire.explain() as unmeasured:
        for _ in range(3):
            torch.testing.assert_close(compiled(x)[0], x * 2)
    (graph,) = report.to_dict()["graphs"]
    (kernel,), (call,) = graph["kernels"], graph["library_calls"]
    assert 0 < call["measured_seconds"] < kernel["measured_seconds"]
    assert (0.02 if device == "cpu" else 0.8) < kernel["share_of_copy"] < 5
    assert "of the speed of a copy" in str(report)
    assert "measured_seconds" not in unmeasured.to_dict()["graphs"][0]["kernels"][0]


@pytest.mark.parametrize("rows", [1, 4, 512])
def test_a_kernel_is_named_only_after_what_it_runs(rows):
    """The residual is inlined from the kernel that also holds the norm."""

    def block(x, y, up, down):
        stream = x + y
        normed = stream * torch.rsqrt(stream.pow(2).mean(-1, keepdim=True))
        return stream + F.linear(F.linear(normed, up).relu(), down)

    shapes = (rows, 4096), (rows, 4096), (14336, 4096), (4096, 14336)
    args = [torch.empty(shape, dtype=torch.bfloat16) for shape in shapes]
    (graph,) = engines.plan(block, args, dynamic=False, options={"generate_products": rows < 512})
    assert len(graph["kernels"]) > 1
    for kernel in graph["kernels"]:
        runs_it = "rsqrt" in kernel["code"].split("{", 1)[1]
        assert ("aten.rsqrt.default" in kernel["operators"]) == runs_it, kernel["name"]
        assert runs_it or "rsqrt" not in kernel["name"]
