"""Compares the strides of tracing with eager's over PyTorch's databases. Nothing is compiled."""

import contextlib
import itertools
import warnings
from functools import partial

import pytest
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing._internal.common_modules import module_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fusewire._tracing.eager_layouts import LAYOUT_CORRECTIONS
from fusewire._tracing.probed_layouts import CorrectedComposites
from harness import operator_sweep as sweep
from harness.marks import needs_gpu

SAMPLES_LOOKED_AT = 200
SAMPLES_OF_A_RANK = 3
ORDERS = {
    "channels last": lambda rank: [0, *range(2, rank), 1],
    "reversed": lambda rank: list(range(rank))[::-1],
}


class Corrected(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator in LAYOUT_CORRECTIONS:
            with self:
                result = LAYOUT_CORRECTIONS[operator](*args, **kwargs or {})
            if result is not NotImplemented:
                return result
        return operator(*args, **kwargs or {})


def tensors_in(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def strides_in(results):
    return [
        [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1]
        for x in tensors_in(results)
        if sweep.is_plain(x) and x.numel()
    ]


def traced_strides(function, call):
    """Nothing, if tracing fails or a size depends on data."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    args, kwargs = tree_map_only(
        torch.Tensor, lambda x: mode.from_tensor(x, static_shapes=True), call
    )
    with contextlib.suppress(Exception), mode, enable_python_dispatcher(), Corrected():
        with CorrectedComposites():
            strides = strides_in(function(*args, **kwargs))
        return strides if all(type(n) is int for n in tree_leaves(strides)) else None
    return None


def layouts_of(call):
    yield "as given", call
    for name, order in ORDERS.items():
        args, kwargs = tree_map_only(torch.Tensor, partial(sweep.permuted, order=order), call)
        yield name, (args, kwargs)
        if sum(x.dim() > 1 for x in tensors_in(call)) > 1 and name == "channels last" and args:
            yield f"first {name}", ((args[0], *call[0][1:]), call[1])
            yield f"others {name}", ((call[0][0], *args[1:]), kwargs)


def mismatch(function, call):
    for name, relaid in layouts_of(call):
        try:
            eager = strides_in(function(*relaid[0], **relaid[1]))
        except Exception:
            continue  # Eager refuses this layout.
        if (traced := traced_strides(function, relaid)) not in (None, eager):
            shapes = [tuple(x.shape) for x in tensors_in(call)]
            return f"{name} {shapes}: {traced} against {eager}"
    return None


def telling(cases):
    """For each kind of call, the few with the most dimensions that a layout can move."""
    kinds = {}
    for function, call in itertools.islice(cases, SAMPLES_LOOKED_AT):
        tensors = tensors_in(call)
        if tensors and all(map(sweep.is_plain, tensors)) and tensors[0].numel():
            moved = sum(size > 1 for size in tensors[0].shape)
            if moved > 1:
                kinds.setdefault(tensors[0].dim(), []).append((moved, function, call))
    for found in kinds.values():
        most = max(moved for moved, *_ in found)
        best = [case for moved, *case in found if moved == most]
        yield from best[:: -(-len(best) // SAMPLES_OF_A_RANK)]


def operator_cases(device):
    for op in sweep.database.op_db:
        if op.supports_dtype(torch.float32, device) and "jiterator" not in op.name:
            samples = op.sample_inputs(device, torch.float32)
            yield sweep.name_of(op), ((op.op, ((s.input, *s.args), s.kwargs)) for s in samples)


def module_cases(device):
    def cases(info, training):
        for given in info.module_inputs_func(info, device, torch.float32, False, training):
            if given.forward_input:
                made = given.constructor_input
                module = info.module_cls(*made.args, **made.kwargs).to(device).train(training)
                yield module, (given.forward_input.args, given.forward_input.kwargs)

    for info in module_db:
        for training in (True, False)[: 1 + info.train_and_eval_differ]:
            yield info.name, cases(info, training)


@pytest.mark.long
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu, id="gpu")])
@pytest.mark.parametrize("database", [operator_cases, module_cases])
def test_tracing_gives_eagers_strides(database, device):
    with warnings.catch_warnings(), sweep.unseeded():
        warnings.simplefilter("ignore")
        found = {
            name: wrong
            for name, cases in database(device)
            for case in telling(cases)
            if (wrong := mismatch(*case))
        }
    assert not found, "\n" + "\n".join(f"{name}, {wrong}" for name, wrong in found.items())
