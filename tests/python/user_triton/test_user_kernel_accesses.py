"""The analysis of Triton kernels, against the addresses that Triton's own interpreter touches."""

import contextlib
import importlib.util
import random
import sys
from collections import Counter, defaultdict
from unittest import mock

import numpy as np
import pytest
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

import fusewire
import user_kernels
from fuzzers.random_triton_kernels import RandomKernel
from harness import engines
from harness.checking import check, ints, observe, randn
from harness.hosted_triton import planned, without_a_gpu
from programs import triton_kernels as kernels


def really_touched(fn, args):
    """For each launch: how often each element is touched, by kind, and each argument's tensor."""
    launches = []
    builder = interpreter.InterpreterBuilder

    def run(function, *given, grid, warmup, **named):
        tensors = dict(zip(function.arg_names, given, strict=False)) | named
        launches.append((defaultdict(Counter), tensors))
        return interpreter.InterpretedFunction(function.fn).run(
            *given, grid=grid, warmup=warmup, **named
        )

    def recording(name, kind, pointers, mask):
        original = getattr(builder, name)

        def record(self, *given, **named):
            addresses = given[pointers].data
            live = np.broadcast_to(np.asarray(given[mask].data, bool), addresses.shape)
            launches[-1][0][kind].update(addresses[live].tolist())
            return original(self, *given, **named)

        return mock.patch.object(builder, name, record)

    def call(function, *given, **named):
        return interpreter.InterpretedFunction(function.fn)(*given, **named)

    def patch_language(fn, patch=interpreter._patch_lang):
        """The interpreter undoes this for a kernel, but not for the functions that it calls."""
        scope = patch(fn)
        # Triton 3.6's own fails with the newest NumPy.
        scope.set_attr(tl.tensor, "__index__", lambda self: self.handle.data.item())
        undoing.callback(scope.restore)
        return mock.Mock()

    with (
        contextlib.ExitStack() as undoing,
        without_a_gpu(),
        mock.patch.object(interpreter, "_patch_lang", patch_language),
        mock.patch.object(JITFunction, "run", run),
        mock.patch.object(JITFunction, "__call__", call),
        recording("create_masked_load", "read", 0, 1),
        recording("create_masked_store", "write", 0, 2),
        recording("create_atomic_rmw", "atomic", 1, 3),
    ):
        fn(*(a.clone() for a in args))
    return launches


def predicted(access):
    """The elements, each as often as it is touched where the known parts of the mask hold."""
    extents = [int(extent) for extent in access["extents"].values()]
    names = dict(zip(access["extents"], np.indices(extents), strict=True))
    names |= {"min": np.minimum, "max": np.maximum, "unknown": True}
    live = np.full(extents, True)
    with np.errstate(divide="ignore"):
        for part in access["mask"].split(" and "):
            live = live & eval(part, names)
        return np.broadcast_to(eval(access["index"], names), extents)[live].tolist()


def compare(accesses, touched, tensors):
    for kind, counts in touched.items():
        expected, is_exact = Counter(), True
        for access in (a for a in accesses if a["kind"] == kind):
            tensor = tensors[access["argument"]]
            elements = range(tensor.numel()) if access["index"] == "unknown" else predicted(access)
            addresses = [tensor.data_ptr() + tensor.itemsize * element for element in elements]
            expected.update(addresses)
            is_exact &= "unknown" not in access["mask"]
            if access["covers"]:
                whole = [tensor.data_ptr() + tensor.itemsize * i for i in range(tensor.numel())]
                assert [counts[address] for address in whole] == [1] * len(whole)
        assert counts == expected if is_exact else counts.keys() <= expected.keys()


def analysed(fn, *args):
    """The accesses of each launch, once they have been compared."""
    with without_a_gpu(), fusewire.explain() as report:
        compiled = torch.compile(fn, backend=engines.backend("hosted-triton"), dynamic=False)
        got, want = (observe(each, args, "cpu")[0] for each in (compiled, fn))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
    (graph,) = report.to_dict()["graphs"]
    found = [kernel["accesses"] for kernel in graph["kernels"] if "accesses" in kernel]
    launches = really_touched(fn, args)
    assert len(found) == len(launches) > 0
    for accesses, (touched, tensors) in zip(found, launches, strict=True):
        assert {access["kind"] for access in accesses} >= {k for k in touched if touched[k]}
        compare(accesses, touched, tensors)
    return found


@pytest.mark.parametrize("build", user_kernels.CASES, ids=lambda b: b.__name__)
def test_cases(build):
    case = build("cpu")
    analysed(case.fn, *case.args)


def launching(kernel, grid, *rest, **named):
    def fn(x):
        out = torch.zeros_like(x)
        kernel[grid](x, out, *rest, **named)
        return out

    return fn


STYLES = {
    "two_passes": (kernels.normed, [(5, 70)]),
    "ragged_matmul": (kernels.matmul, [(70, 20), (20, 40)]),
    "halves": (kernels.rotated, [(5, 32)]),
    "helper": (launching(kernels.helper_kernel, (9,)), [(9,)]),
    "descriptors": (launching(kernels.descriptor_kernel, (3, 2), 40, 24, TILE=16), [(40, 24)]),
}


@pytest.mark.parametrize("name", STYLES)
def test_every_access_is_known_and_every_store_covers(name):
    fn, shapes = STYLES[name]
    (accesses,) = analysed(fn, *(randn(*shape) for shape in shapes))
    for access in accesses:
        assert "unknown" not in access["index"] + access["mask"]
        assert access["covers"] == (access["kind"] == "write")


def test_random_kernel(triton_seed, tmp_path, monkeypatch):
    made = RandomKernel(random.Random(triton_seed))
    path = tmp_path / f"random_kernel_{triton_seed}.py"
    path.write_text(made.source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    print(made.source)

    def args_of(m, n):
        return randn(m, n), randn(n), ints(0, 2, 1)

    monkeypatch.setitem(sys.modules, path.stem, module)
    (accesses,) = analysed(module.program, *args_of(*made.shape))
    if made.is_regular:
        assert all(a["covers"] for a in accesses if a["kind"] == "write"), accesses
    torch.compiler.reset()
    calls = [args_of(*shape) for shape in (made.shape, *made.other_shapes)]
    with without_a_gpu():
        check("hosted-triton", module.program, *calls[0], more=calls[1:], dynamic=True)
    planned(module.program, *calls[0], dynamic=triton_seed % 2 == 1)
