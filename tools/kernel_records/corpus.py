"""The programs that are recorded: the benchmarks' workloads, and the tests' programs."""

import importlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from fuzzers import fuzz_programs
from kernel_records import ROOT, large_programs
from kernel_records.hollow import Hollow
from programs import matmul_programs, operator_programs
from workload import Target, Workload

GPUS, CPUS = ("h100", "a100"), ("cpu",)
FUZZ_SEEDS = range(40)
MATMUL_SIZES = {"aligned": (4096, 2048, 1024), "ragged": (1311, 2057, 1097)}
SPLIT_K_SIZES = (40, 72, 8200)
SPLIT_K_MATMULS = ("bias_and_two_outputs", "int8_weights", "softmax_of_short_rows")
DYNAMIC = (
    *("pointwise", "transpose", "rows_odd", "rows_in_clusters", "norm_of_middling_rows"),
    *("split_columns", "scan_chained", "keyed_sum", "concatenation", "attention"),
)


@dataclass(frozen=True)
class Program:
    name: str
    build: Callable[[], Workload]
    targets: tuple[str, ...] = GPUS + CPUS
    options: dict[str, Any] = field(default_factory=dict)
    is_dynamic: bool = False


class GpuSized(Target):
    """A GPU's sizes and dtype, for tensors on the CPU."""

    @property
    def dtype(self) -> torch.dtype:
        return Target("cuda").dtype

    def pick(self, gpu: int, cpu: int) -> int:
        return gpu


def hollow(build: Callable[..., Workload], *args: Any) -> Workload:
    with Hollow():
        return build(*args)


def from_tuple(build: Callable[[], tuple[Any, ...]]) -> Workload:
    fn, *args = build()
    return Workload(fn, tuple(args), train=True)


def from_matmul(build: Callable[..., Any], sizes: tuple[int, ...]) -> Workload:
    made = build(*sizes)
    return Workload(made.fn, made.args)


def from_seed(seed: int) -> Workload:
    written = fuzz_programs.Writer(seed).write()
    return Workload(written.function(), tuple(written.arguments("cpu")))


def workloads() -> Iterator[Program]:
    for file in sorted((ROOT / "benchmarks" / "suites").glob("*.py")):
        # Only Triton's compiler, for a real GPU, can tell what its kernels do.
        if re.search(r"^\s*(import|from) (triton|liger)", file.read_text(), re.MULTILINE):
            continue
        for build in getattr(importlib.import_module(f"suites.{file.stem}"), "WORKLOADS", ()):
            name = f"benchmarks/{file.stem}/{build.__name__}"
            yield Program(f"{name}/gpu", partial(hollow, build, GpuSized("cpu")), GPUS)
            yield Program(f"{name}/cpu", partial(hollow, build, Target("cpu")), CPUS)


def matmuls() -> Iterator[Program]:
    generated = {"generate_products": True}
    for build in matmul_programs.MATMULS:
        name, make = f"matmuls/{build.__name__}", partial(hollow, from_matmul, build)
        yield Program(f"{name}/default", partial(make, MATMUL_SIZES["aligned"]))
        for label, sizes in MATMUL_SIZES.items():
            yield Program(f"{name}/{label}", partial(make, sizes), GPUS, generated)
        if build.__name__ in SPLIT_K_MATMULS:
            yield Program(f"{name}/split_k", partial(make, SPLIT_K_SIZES), GPUS, generated)


def all_programs() -> Iterator[Program]:
    """The slowest come first, so that the workers finish together."""
    yield from sorted(workloads(), key=lambda program: "/models/" not in program.name)
    for name, build in operator_programs.PROGRAMS.items():
        yield Program(f"operators/{name}", partial(from_tuple, build))
    for name, build in large_programs.PROGRAMS.items():
        yield Program(f"large/{name}", partial(from_tuple, build))
        if name in DYNAMIC:
            yield Program(f"dynamic/{name}", partial(from_tuple, build), is_dynamic=True)
    yield from matmuls()
    for seed in FUZZ_SEEDS:
        yield Program(f"fuzz/{seed}", partial(from_seed, seed))
