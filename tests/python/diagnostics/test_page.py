"""The report's page, driven in headless Chromium. SCREENSHOTS names a folder for pictures of it."""

import contextlib
import copy
import os
import shutil
import subprocess
import time
from xml.etree import ElementTree

import pytest
import torch
from playwright.sync_api import expect, sync_playwright
from torch import nn

import fusewire
from harness import engines
from programs.slow_programs import broken_and_recompiled, measured_on_a_simulated_gpu
from suites import models

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
TABS = ["Explore", "Graph", "Costs", "Memory", "Timeline", "Compile time", "All graphs"]
HOSTILE = '</script><img src=x onerror="alert(1)"><!-- */ \\ \' {{script}} &lt; -->'


@contextlib.contextmanager
def opened(report, folder):
    """The test fails if the page raises an error or asks for anything but itself."""
    file = folder / "a page #1.html"
    report.save_html(file)
    troubles = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1500, "height": 760}, offline=True)
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda trouble: troubles.append(trouble))
        page.on("request", lambda sent: sent.url == file.as_uri() or troubles.append(sent.url))
        page.goto(file.as_uri())
        yield page
    assert troubles == []


def go_to(page, tab):
    page.locator("#tabs").get_by_text(tab, exact=True).click()


def photograph(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


@needs_chromium
def test_from_a_source_line_to_its_kernel_and_a_refusal(tmp_path):
    with torch.device("meta"):
        model = models.GqaModel(4096, 512, 11).bfloat16()  # That of gqa_train.
    tokens = torch.zeros(2, 32, 2048, dtype=torch.int64).unbind()
    with fusewire.explain() as report:
        engines.plan(model.to_empty(device="cpu"), tokens)
    with opened(report, tmp_path) as page:
        expect(page.locator("#summary")).to_contain_text("0 fallbacks")
        page.locator("#source .row", has_text="F.leaky_relu(self.up").click()
        expect(page.locator("#operators .linked", has_text="leaky_relu").first).to_be_visible()
        page.locator("#launches .linked", has_text="leaky_relu").first.click()
        expect(page.locator("#launch-name")).to_contain_text("fw_mm_leaky_relu")
        for words in ("Tiling", "Registers", "layers.0.up", "FW_KERNEL"):
            expect(page.locator("#detail")).to_contain_text(words)
        photograph(page, "explore")

        refusal = page.locator("#detail .refusal").first
        expect(refusal).to_be_visible()
        other = refusal.get_by_role("button").inner_text()
        refusal.get_by_role("button").click()
        expect(page.locator("#launch-name")).to_have_text(other)

        go_to(page, "Graph")
        for side in ("#before", "#after"):
            expect(page.locator(f"{side} .node.linked").first).to_be_in_viewport()
        photograph(page, "graph")
        page.select_option("#graphs", index=1)
        for tab in TABS[2:]:
            go_to(page, tab)
            photograph(page, tab.lower())
        go_to(page, "Memory")
        expect(page.locator("#alive")).to_contain_text("alive at the peak")
        go_to(page, "Costs")
        page.locator("#losses .link").first.click()
        expect(page.locator("#detail .refusal").first).to_be_visible()


@needs_chromium
def test_the_list_of_graphs_says_why_there_are_several(tmp_path):
    report = broken_and_recompiled()
    with opened(report, tmp_path) as page:
        go_to(page, "All graphs")
        rows = page.locator("#view tbody tr")
        expect(rows).to_have_count(4)
        expect(rows.nth(0)).to_contain_text("if y.sum() > 0:")
        expect(rows.nth(2)).to_contain_text("dtype mismatch")
        photograph(page, "graphs")
        rows.nth(3).get_by_role("button").click()
        expect(page.locator("#graphs")).to_have_value("Graph 3: inference of branching")
        expect(page.locator("#view")).to_contain_text("Where the time goes")


@needs_chromium
def test_costs_compare_the_host_with_the_gpu(tmp_path):
    with opened(measured_on_a_simulated_gpu(), tmp_path) as page:
        go_to(page, "Costs")
        expect(page.locator("#view")).to_contain_text("takes 30 µs to launch 10 µs of GPU work")


class Checked(nn.Module):
    def forward(self, x):
        torch._assert_async(
            x.isfinite().all(),
            '</script><img src=x onerror="alert(1)"><!-- */ \\ \' {{script}} -->',
        )
        return x.sin().median(0).values


def hostile_report(engine="cpu"):
    model = nn.Sequential()
    model.add_module(HOSTILE, Checked())
    compiled = torch.compile(lambda x: model(x), backend=engines.backend(engine))
    with fusewire.explain() as report:
        compiled(torch.ones(8))
    return report, compiled


@pytest.mark.parametrize("engine", ["cpu", "hosted-cuda"])
def test_users_text_stays_text_in_generated_code(engine):
    report, compiled = hostile_report(engine)
    for kernel in report.to_dict()["graphs"][0]["kernels"]:
        assert kernel["modules"][0].endswith(HOSTILE)
    with pytest.raises(RuntimeError) as raised:
        compiled(torch.full((8,), torch.inf))
    assert '</script><img src=x onerror="alert(1)"><!-- */ \\ \' {{script}} -->' in str(
        raised.value
    )


@needs_chromium
def test_users_text_stays_text_in_the_page(tmp_path):
    with opened(hostile_report()[0], tmp_path) as page:
        page.locator("#source .row", has_text="torch._assert_async").click()
        expect(page.locator("#source")).to_contain_text("</script><img src=x")
        expect(page.locator("#detail")).to_contain_text(HOSTILE)
        expect(page.locator("#detail pre")).to_contain_text("</script><img src=x")
        for tab in TABS:
            go_to(page, tab)
            expect(page.locator("img")).to_have_count(0)
        go_to(page, "Costs")
        expect(page.locator("#losses")).to_contain_text(HOSTILE)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_users_text_stays_text_for_graphviz(tmp_path):
    hostile_report()[0].save_dot(tmp_path / "graph.dot")
    drawn = subprocess.run(
        ["dot", "-Tsvg", tmp_path / "graph.dot"], capture_output=True, check=True
    )
    texts = list(ElementTree.fromstring(drawn.stdout).itertext())
    assert any(text.endswith(HOSTILE) for text in texts)
    assert "aten.median.dim" in texts


def repeated(graph, times):
    """The report of a model with so many such layers."""
    shifts = {"operations": "operations", "kernels": "kernels", "steps": "timeline"}
    whole = {**graph, **{name: [] for name, items in graph.items() if isinstance(items, list)}}
    for _ in range(times):
        start = {name: len(items) for name, items in whole.items() if isinstance(items, list)}
        for name in start:
            for entry in copy.deepcopy(graph[name]):
                for key, target in {**shifts, "needs": name}.items():
                    if key in entry:
                        entry[key] = [place + start[target] for place in entry[key]]
                if name == "timeline":
                    entry["place"] += start[entry["list"]]
                if entry.get("needs") == [] and start[name]:
                    entry["needs"] = [start[name] - 2]
                whole[name].append(entry)
    return whole


@needs_chromium
def test_it_stays_quick_with_5000_kernels(tmp_path):
    with fusewire.explain() as report:
        fn = torch.compile(lambda x: (x / x.sum(1).flip(0)[:, None]).sin() @ x, backend="fusewire")
        fn(torch.ones(300, 300))
    report._graphs[0] = repeated(report._graphs[0], 2500)
    with opened(report, tmp_path) as page:
        expect(page.locator("#summary")).to_contain_text("5,000 kernels")
        page.locator("#source .row:enabled", has_text="flip").click()
        for tab in TABS:
            start = time.perf_counter()
            go_to(page, tab)
            elements = page.evaluate("document.querySelectorAll('*').length")
            assert time.perf_counter() - start < 5, tab
            assert elements < (20_000 if tab == "Timeline" else 3000), tab


@needs_chromium
def test_an_empty_report_says_so(tmp_path):
    with fusewire.explain() as report:
        pass
    with opened(report, tmp_path) as page:
        expect(page.locator("#summary")).to_contain_text("No graph was compiled")
