"""Measures library calls and generated kernels on a GPU, and keeps each with its program's text."""

import contextlib
import logging
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypedDict

import torch
import torch.nn.functional as F

import fusewire
from backends import compiled
from steps import make_step
from timing import launches_ms, profiled, seconds
from workload import Entry, built

CUBES = (256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192)
OTHER_SHAPES = ((16, 4096, 4096), (128, 3072, 768), (8192, 768, 3072), (1024, 1024, 16384))
SECONDS_A_BURST = 0.003


class Sample(TypedDict):
    group: str
    name: str
    program: str
    nodes: list[int]
    ns: float


@contextlib.contextmanager
def logged_programs() -> Iterator[list[str]]:
    """Collects the text of each graph after its last pass."""
    texts: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if isinstance(record.args, tuple) and "graph after" in record.msg:
            *_, name, text = map(str, record.args)
            texts[len(texts) - (name != "lower_to_loops") :] = [text]
        return False

    log = logging.getLogger("fusewire")
    level = log.level
    log.setLevel(logging.DEBUG)
    log.addFilter(keep)
    torch.compiler.reset()
    try:
        yield texts
    finally:
        log.removeFilter(keep)
        log.setLevel(level)


def statements(text: str) -> list[str]:
    """The first word of each node, or `packed` for a loop that shares a launch."""
    starts = r"^(packed(?=\n)|loop|library|fallback|service|user|collective|wait)(?:\nloop)? "
    return re.findall(starts, text, re.MULTILINE)


def replayed_ns(call: Callable[[], object]) -> float:
    """The time of one call among many in a CUDA graph, which leaves the host out."""
    call()
    calls = max(1, min(200, int(SECONDS_A_BURST / seconds(call))))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    return 1e9 * statistics.median(seconds(graph.replay, 2) for _ in range(5)) / calls


def library_sample(group: str, name: str, fn: Callable[..., Any], *args: torch.Tensor) -> Sample:
    with logged_programs() as texts:
        options: dict[str, Any] = {"generate_products": False}
        torch.compile(lambda *given: fn(*given), backend="fusewire", options=options)(*args)
    nodes = [place for place, word in enumerate(statements(texts[0])) if word == "library"]
    ns = replayed_ns(lambda: fn(*args))
    return Sample(group=group, name=name, program=texts[0], nodes=nodes, ns=ns)


def library_samples() -> Iterator[Sample]:
    halves = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    for kind, dtype in (("bf16", torch.bfloat16), ("tf32", torch.float), ("f32", torch.float)):
        torch.set_float32_matmul_precision("high" if kind == "tf32" else "highest")
        for m, n, k in (*((size,) * 3 for size in CUBES), *OTHER_SHAPES):
            x, w = halves(m, k, dtype=dtype), halves(n, k, dtype=dtype)
            yield library_sample("matmul", f"{kind} {m}x{n}x{k}", F.linear, x, w)
    for shape in ((8, 12, 512, 64), (8, 12, 1024, 64), (4, 32, 2048, 128), (1, 32, 8192, 128)):
        for causal in (False, True):
            attend = partial(F.scaled_dot_product_attention, is_causal=causal)
            yield library_sample("attention", f"{shape} {causal=}", attend, *halves(3, *shape))
    for batch, width, side, taps in (
        (64, 64, 56, 3),
        (64, 256, 14, 3),
        (64, 512, 28, 1),
        (8, 320, 64, 3),
    ):
        x, w = (
            halves(shape).contiguous(memory_format=torch.channels_last)
            for shape in ((batch, width, side, side), (width, width, taps, taps))
        )
        convolve = partial(F.conv2d, padding=taps // 2)
        yield library_sample("convolution", f"{tuple(x.shape)} * {taps}x{taps}", convolve, x, w)


def kernel_samples(entry: Entry) -> Iterator[Sample]:
    """One sample for each kernel that is no pack, and whose name runs once in a step."""
    work = built(entry.build, "cuda")
    with logged_programs() as texts, fusewire.explain() as report:
        step = make_step(work, compiled(work, "fusewire"))
        step()
    measured: dict[str, float] = defaultdict(float)
    for name, ms in launches_ms(profiled(step)):
        measured[re.sub(r"_step\d+$", "", name)] += 1e6 * ms
    graphs = report.to_dict()["graphs"]
    names = [kernel["name"] for graph in graphs for kernel in graph["kernels"]]
    for text, graph in zip(texts, graphs, strict=False):
        launches = [i for i, word in enumerate(statements(text)) if word in ("loop", "user")]
        if len(texts) != len(graphs) or len(launches) != len(graph["kernels"]):
            continue  # The bodies of control flow have texts of their own.
        for node, kernel in zip(launches, graph["kernels"], strict=True):
            name, kind = kernel["name"], kernel["tiling"].split(",")[0]
            if (
                names.count(name) == 1
                and measured[name]
                and not kind.startswith(("pack", "Triton"))
            ):
                label = f"{entry.build.__name__}: {name}"
                yield Sample(group=kind, name=label, program=text, nodes=[node], ns=measured[name])
