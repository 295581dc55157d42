"""Traces and runs Triton kernels without a GPU, eagerly and compiled."""

import contextlib
import ctypes
import re
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
import triton
from torch.multiprocessing.reductions import StorageWeakRef
from triton.backends.compiler import GPUTarget
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction
from triton.tools.tensor_descriptor import TensorDescriptor

from fusewire import _triton
from fusewire._graph import Binary, TensorMap
from fusewire._importer import user_kernels
from harness import checking, engines
from harness.triton_machine import Machine, storage_of

ENTRY = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_void_p), *[ctypes.c_int64] * 3)
LOWEST_ADDRESS = 4096
BYTES = {"pointer": 8, "tensor_map": 128, "bool": 1, "i32": 4, "i64": 8, "f32": 4, "f64": 8}

known_storages = []


def watched(tensor):
    """Accesses through a pointer into it are checked against its bounds."""
    if isinstance(tensor, torch.Tensor):
        storage = tensor.untyped_storage()
        start = storage.data_ptr()
        known_storages.append((StorageWeakRef(storage), start, start + storage.nbytes()))
    return tensor


def extent_of(address):
    known_storages[:] = [known for known in known_storages if not known[0].expired()]
    around = ((start, end) for _, start, end in known_storages if start <= address < end)
    return next(around, (LOWEST_ADDRESS, 1 << 48) if address else (0, 0))


class HostedCompiler(_triton.Compiler):
    """A compiler whose binaries are the addresses of callbacks that interpret the IR."""

    def from_source(self, config, values):
        source, parameters = self.source(config, values)
        text = self.front_end(config, source)
        if not text:
            return super().from_source(config, values)
        return self.hosted(text, {})._replace(parameters=parameters)

    def from_ir(self, config, text, library):
        addresses = {name: int(at) for name, at in map(str.split, library.splitlines())}
        return self.hosted(_triton.generic_text(self.parsed(text)), addresses)

    def hosted(self, text, library):
        machine = Machine(text, library, extent_of)
        types = (
            machine.entry.details.partition("function_type = (")[2].partition(")")[0].split(", ")
        )
        are_pointers = [kind.startswith("!") for kind in types]
        dtypes = [storage_of("i64" if kind.startswith("!") else kind) for kind in types]

        def launch(parameters, *grid):
            try:
                arguments = [
                    np.frombuffer(ctypes.string_at(parameters[i], dtype.itemsize), dtype)[0]
                    for i, dtype in enumerate(dtypes)
                ]
                machine.launch(grid, arguments, are_pointers)
            except Exception:
                sys.excepthook(*sys.exc_info())
                return 1
            return 0

        self.callbacks = [*getattr(self, "callbacks", ()), ENTRY(launch)]
        ranks = [kind.count("x") for kind in types if kind.startswith("!tt.tensordesc")]
        maps = [TensorMap(0, 0, 0, [1] * rank) for rank in ranks]
        image = bytes(ctypes.cast(self.callbacks[-1], ctypes.c_void_p))
        return Binary(self.function.__name__, image, 128, 1, 0, 0, False, maps)


def run_eagerly(function, *args, grid, warmup, **kwargs):
    """Stands in for JITFunction.run."""
    named = {p.name: p.default for p in function.params if p.has_default}
    named |= dict(zip(function.arg_names, args, strict=False)) | kwargs
    values = []

    def stand_in(value):
        if isinstance(value, tuple):
            return tuple(map(stand_in, value))
        if isinstance(value, TensorDescriptor):
            given = replace(stand_in(value.base), block=tuple(value.block_shape))
            values.extend([*value.shape, *value.strides])
            return given
        if not isinstance(value, torch.Tensor | int | float):
            return value
        is_tensor = isinstance(value, torch.Tensor)
        values.append(watched(value).data_ptr() if is_tensor else value)
        return _triton.Given(len(values) - 1, value.dtype if is_tensor else type(value))

    variable = {p.name for p in function.params if not p.is_constexpr}
    setting = {name: stand_in(v) if name in variable else v for name, v in named.items()}
    compiler = HostedCompiler(function, [setting], 90)
    source, parameters = compiler.source(0, values)
    machine = Machine(compiler.front_end(0, source), {}, extent_of)
    are_pointers = [p.type in ("pointer", "tensor_map") for p in parameters]
    arguments = [
        storage_of("i64" if is_pointer else p.type.replace("bool", "i1")).type(values[p.place])
        for p, is_pointer in zip(parameters, are_pointers, strict=True)
    ]
    sizes = (*(grid(named) if callable(grid) else grid), 1, 1)[:3]
    machine.launch(sizes, arguments, are_pointers)


def run_first_config(tuner, *args, **kwargs):
    return tuner.fn.run(*args, **kwargs, **tuner.configs[0].all_kwargs())


@contextlib.contextmanager
def without_a_gpu():
    driver = SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", 90, 32))
    replica = checking.replica
    with (
        mock.patch.object(checking, "replica", lambda *given: watched(replica(*given))),
        mock.patch("torch.utils._triton.has_triton", lambda **_: True),
        mock.patch("torch.utils._triton.has_triton_tensor_descriptor_host_tma", lambda: True),
        mock.patch.object(type(triton.runtime.driver), "active", driver),
        mock.patch.object(JITFunction, "run", run_eagerly),
        mock.patch.object(Autotuner, "run", run_first_config),
    ):
        yield


engines.SERVICES["hosted-triton"] = replace(
    engines.SERVICES["hosted-cuda"],
    allocate_gpu=lambda *layout: watched(engines.poisoned(*layout)),
    triton_compiler=HostedCompiler,
)


def planned(fn, *args, **settings):
    """The graphs of the report, once each Triton kernel has been built for a GPU.

    Its entry must take just the parameters that the executor passes.
    """
    build, entries = triton.compile, []

    def building(*given, **named):
        built = build(*given, **named)
        head = built.asm["ptx"].partition(".visible .entry")[2].partition(")")[0]
        entries.append(
            [
                128 if "[128]" in p else int(re.search(r"\d+", p)[0]) // 8
                for p in head.split(".param")[1:]
            ]
        )
        return built

    def describing(*given):
        kernel = describe(*given)
        owns.extend([BYTES[p.type] for p in config.parameters] for config in kernel.configs)
        return kernel

    describe, owns = user_kernels.describe_kernel, []
    with (
        without_a_gpu(),
        mock.patch.object(triton, "compile", building),
        mock.patch.object(user_kernels, "describe_kernel", describing),
    ):
        graphs = engines.plan(fn, args, **settings)
    assert entries
    for entry in entries:
        assert entry[-2:] == [8, 8]
        assert any(entry[: len(own)] == own for own in owns), (entry, owns)
    reasons = [refusal["reason"] for graph in graphs for refusal in graph["refusals"]]
    assert "not_built" not in reasons
    for kernel in (k for graph in graphs for k in graph["kernels"] if "accesses" in k):
        head = next(line for line in kernel["code"].splitlines() if "^bb0" in line)
        assert head.count("%") + 2 in map(len, entries)
    return graphs
