"""The examples, links and names in the README and the manual."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import fusewire
from fusewire import _backend, _core
from harness import engines
from harness.hosted_triton import without_a_gpu
from harness.manual import PAGES, blocks_in, commands_in
from harness.paths import ROOT


def named(pairs):
    def marks(page, item):
        trains = isinstance(item, list) and any(
            word.startswith("examples/") and word.endswith(".py") for word in item
        )
        return [pytest.mark.long] if trains or page.stem == "libraries" else []

    return [
        pytest.param(item, id=f"{page.stem}-{i}", marks=marks(page, item))
        for i, (page, item) in enumerate(pairs)
    ]


@pytest.mark.parametrize(
    "code", named((page, code) for page in PAGES for code in blocks_in(page, "python"))
)
def test_python_example(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Artifacts that an example loads would else answer for the cache of later tests.
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "artifacts"))
    (tmp_path / "example.py").write_text(code)
    with fusewire.explain() as report:
        if "@triton.jit" not in code:
            runpy.run_path("example.py")
        else:
            services = mock.patch.object(
                _backend, "Services", lambda **_: engines.SERVICES["hosted-triton"]
            )
            with without_a_gpu(), services:
                a, b = torch.randn(2, 3700)
                got = runpy.run_path("example.py")["f"](a, b)
            torch.testing.assert_close(got, (0.25 * a.sin() + b).relu())
            assert "kernel fw_sin_blend_relu" in str(report)
    assert report.to_dict()["graphs"][0]["kernels"]


@pytest.mark.parametrize(
    "words",
    # The test target itself installs the package, and the benchmarks have tests of their own.
    named(
        (p, words)
        for p in PAGES
        for words in commands_in(p)
        if words[0] not in ("cd", "pip", "python")
    ),
)
def test_command(words, tmp_path):
    if words[0] == "make":  # It would run these tests again.
        assert re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
        return
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    folders = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["env", f"PATH={folders}", "GLOO_SOCKET_IFNAME=lo", *words],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert (
        (tmp_path / words[words.index("-o") + 1]).stat().st_size if "-o" in words else done.stdout
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
        assert anchor in anchors, f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


def test_every_option_is_described():
    with pytest.raises(_core.Error) as raised:
        _core.Options.parse("default", {"none": True})
    for name in str(raised.value).partition("are: ")[2].split(", "):
        assert f"`{name}`" in (ROOT / "docs/reference.md").read_text()


def test_inductors_flags_exist():
    first_cells = re.findall(
        r"^\| (`.*?) \|", (ROOT / "docs/inductor.md").read_text(), re.MULTILINE
    )
    flags = set(re.findall(r"`(.*?)`", " ".join(first_cells)))
    assert flags - torch._inductor.config.get_config_copy().keys() == set()
