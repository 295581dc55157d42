"""Runs a function in a process that has compiled nothing, without paying for PyTorch's import."""

import multiprocessing
import os
import resource
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch

import fusewire

# With a GPU those imports start CUDA, which does not survive a fork.
CONTEXT = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "forkserver")
CONTEXT.set_forkserver_preload(["torch._inductor.pattern_matcher", "fusewire._backend", "pytest"])


def call_in(environment, function, args):
    os.environ.update({name: str(value) for name, value in environment.items()})
    return function(*args)


def start(function, *args, **environment):
    pool = ProcessPoolExecutor(1, CONTEXT)
    future = pool.submit(call_in, environment, function, args)
    pool.shutdown(wait=False)
    return future


def run(function, *args, **environment):
    return start(function, *args, **environment).result(timeout=300)


@dataclass
class Start:
    """What a first call had to do."""

    traced: bool
    scheduled: bool
    ran_compiler: bool
    graphs: list
    warnings: list

    @property
    def is_warm(self):
        return not (self.traced or self.scheduled or self.ran_compiler)


def first_call(fn, *args, **settings):
    """The compiled `fn` must give eager's values and gradients."""
    counters, children = torch._dynamo.utils.counters["aot_autograd"], child_page_faults()
    hits = counters["autograd_cache_hit"]
    results = []
    with fusewire.explain() as report, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for each in (fn, torch.compile(fn, backend="fusewire", **settings)):
            output = each(*args)
            leaves = [x for x in args if x.requires_grad]
            results.append((output, leaves and torch.autograd.grad(output.sum(), leaves)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    graphs = report.to_dict()["graphs"]
    return Start(
        traced=counters["autograd_cache_hit"] == hits,
        scheduled=any(graph["seconds"]["fuse"] > 0 for graph in graphs),
        ran_compiler=child_page_faults() > children,
        graphs=[{k: v for k, v in graph.items() if k != "seconds"} for graph in graphs],
        warnings=[str(w.message) for w in caught if "Fusewire" in str(w.message)],
    )


def child_page_faults():
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
