"""Backends that run the same compiler on something other than the user's devices."""

import functools
import subprocess
import tempfile
from dataclasses import replace

import torch
from functorch.compile import make_boxed_func
from torch.utils._pytree import tree_leaves

import fusewire
from fusewire import _backend, _core, _torch
from fusewire._driver.graph_compiler import GraphCompiler
from fusewire._runtime import host
from harness.paths import ROOT

HOSTED_CUDA = ROOT / "tests" / "hosted_cuda"
CHECKED = {"check_memory": True}


@functools.cache
def fibers():
    folder = tempfile.TemporaryDirectory()
    library = f"{folder.name}/fibers.so"
    sources = sorted(HOSTED_CUDA.glob("*.cpp"))
    subprocess.run(
        ["g++", "-std=c++20", "-O2", "-shared", "-fPIC", *sources, "-o", library], check=True
    )
    return folder, library


@functools.cache
def hosted_cuda_platform(small_architecture=None):
    """An H100, or a GPU with two SMs, on which small tensors get large tiles."""
    names = ("macros.h", "primitives.h", "matmul_primitives.h")
    macros, *primitives = ((HOSTED_CUDA / name).read_text() for name in names)
    target = _core.Target.card("h100")
    if small_architecture:
        target = _core.Target.gpu(small_architecture, 2, 100, 1 << 20)
    return _core.hosted_cuda_platform(target, macros, "".join(primitives), fibers()[1])


def poisoned(sizes, strides, dtype):
    """Fresh memory holds a pattern that reads as NaN, so an unwritten element shows."""
    tensor = torch.empty_strided(sizes, strides, dtype=dtype)
    tensor.untyped_storage().fill_(0xFF)
    return tensor


def on_simulated_gpu(device):
    """Treats CPU tensors as those of GPU 0."""
    return host.Services(
        gpu_platform=lambda index: device(),
        device_id=lambda device: device.index if device.type == "cuda" else 0,
        device_aliases=dict.fromkeys(range(8), -1),
        allocate_gpu=poisoned,
        draw_seeds=lambda count, index: host.draw_seeds(count, -1),
        exchange_device=lambda index: index,
        restore_device=lambda index: index,
        expect_capture=lambda index: None,
    )


def with_vectors_of(size):
    device = functools.cache(lambda threads: _core.Platform.cpu(_core.Target.cpu(threads, size)))
    return replace(SERVICES["cpu"], cpu_platform=device)


SERVICES = {"cpu": host.Services(allocate_cpu=poisoned), "cuda": host.Services()}
SERVICES["cpu-avx2"] = with_vectors_of(32)
SERVICES["cpu-128"] = with_vectors_of(16)
SERVICES["hosted-cuda"] = on_simulated_gpu(hosted_cuda_platform)
SERVICES["hosted-sm80"] = on_simulated_gpu(lambda: hosted_cuda_platform(80))
SERVICES["hosted-sm90"] = on_simulated_gpu(lambda: hosted_cuda_platform(90))
SERVICES["interpreter"] = replace(
    SERVICES["cpu"],
    cpu_platform=lambda threads: _core.interpreter_platform(_core.Target.cpu(2, 64)),
)


def backend(engine):
    def compile_checked(module, inputs, options=None, **settings):
        options = CHECKED | (options or {})
        return _backend.compile_with(SERVICES[engine], module, inputs, options=options, **settings)

    return compile_checked


def device_of(engine):
    return "cuda" if engine == "cuda" else "cpu"


def compiling_only(services, run):
    """Compiles each graph, for the report's sake, and calls `run(graph)` in its place."""

    def backend(module, inputs, options=None):
        compiler = GraphCompiler(
            _core.Options.parse("default", options or {}, _torch.allows_tf32()), services
        )
        compile_graph = compiler.compile

        def compile_only(kind, graph, graph_inputs):
            compile_graph(kind, graph, graph_inputs)
            return make_boxed_func(run(graph))

        compiler.compile = compile_only
        return compiler.trace(module, inputs)

    return backend


def compiling_for(target, run=lambda graph: graph.forward):
    """Compiles each graph with NVRTC, and by default runs it eagerly."""
    return compiling_only(on_simulated_gpu(lambda: nvrtc_platform(target)), run)


def pretend(graph):
    """A stand-in for the graph, whose results have the traced layouts and untouched memory."""

    def untouched(value):
        if hasattr(value, "real_obj"):  # An opaque object, such as a device mesh.
            return value.real_obj
        if not isinstance(value, torch.Tensor):
            return value if value is None else int(value)
        like = _torch.at_traced_sizes(value)
        return torch.empty_strided(like.shape, like.stride(), dtype=value.dtype)

    outputs = graph.graph.output_node().args[0]
    return lambda *_: [untouched(node and node.meta["val"]) for node in outputs]


def run_both_ways(compiled, fn, args):
    """Calls `compiled`, and then its backward if it has one. The seeds are uninitialised."""
    roots = [t for t in tree_leaves(compiled(*args)) if getattr(t, "requires_grad", False)]
    if roots:
        parameters = fn.parameters() if isinstance(fn, torch.nn.Module) else ()
        inputs = (*tree_leaves(args), *parameters)
        leaves = [t for t in inputs if getattr(t, "requires_grad", False)]
        torch.autograd.grad(roots, leaves, list(map(torch.empty_like, roots)), allow_unused=True)


def plan(fn, args, target="h100", **settings):
    """The graphs of the report for a GPU. Nothing is computed, so the tensors may be huge."""
    compiled = torch.compile(fn, backend=compiling_for(target, pretend), **settings)
    with fusewire.explain() as report:
        run_both_ways(compiled, fn, args)
    return report.to_dict()["graphs"]


@functools.cache
def nvrtc_platform(target):
    """A device for a card's name, or for an architecture such as 86."""
    if isinstance(target, int):
        return _core.Platform.cuda(_core.Target.gpu(target, 80, 900, 6 << 20), host.nvrtc_files())
    return _core.Platform.cuda(_core.Target.card(target), host.nvrtc_files())


class Switchable:
    """A backend that traces once, compiles for several settings, and runs the one that is `chosen`.

    Each setting is an engine and its options.
    """

    def __init__(self, settings):
        self.settings, self.chosen = settings, 0

    def __call__(self, module, inputs):
        compilers = [
            GraphCompiler(_core.Options.parse("default", CHECKED | options), SERVICES[engine])
            for engine, options in self.settings
        ]
        lead, alone = compilers[0], [compiler.compile for compiler in compilers]

        def compile_all(kind, graph, graph_inputs):
            for compiler in compilers:
                compiler._visible_outputs = lead._visible_outputs
            graphs = [compile_one(kind, graph, graph_inputs) for compile_one in alone]
            return make_boxed_func(lambda *arguments: graphs[self.chosen](list(arguments)))

        lead.compile = compile_all
        return lead.trace(module, inputs)
