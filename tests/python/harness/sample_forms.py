"""Harder forms of the samples in PyTorch's operator database, whose own data is tame."""

import copy
import functools
import math

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from fusewire import _core
from harness import operator_sweep as sweep

LOWERED = frozenset(_core.lowered_operators())


def changed(sample, change, trains):
    """Changes the tensors that hold data: the input, and floats among the other arguments."""

    def anew(x):
        if not sweep.is_plain(x) or x.dtype == torch.bool:
            return x
        return change(x.detach()).requires_grad_(x.requires_grad and trains)

    result = copy.copy(sample)
    result.input = tree_map_only(torch.Tensor, anew, sample.input)
    result.args = tree_map_only(
        torch.Tensor, lambda x: anew(x) if x.is_floating_point() else x, sample.args
    )
    return result


def constant(x):
    return torch.full_like(x, 12.345 if x.is_floating_point() else 100)


def extreme(x, has_nan=False):
    if x.is_floating_point():
        limits = torch.finfo(x.dtype)
        edges = [limits.min, limits.max, limits.tiny, limits.max**0.6, limits.tiny**0.6, 100, -100]
        edges += [math.inf, -math.inf, 0.0, -0.0, 1, -1]
        edges += [math.nan] * has_nan
    else:
        limits = torch.iinfo(x.dtype)
        # Dividing the lowest integer by -1 kills eager.
        edges = [limits.min + 1, limits.max, limits.max // 2 + 2, 0, 1]
    return torch.tensor(edges, dtype=x.dtype)[torch.randint(len(edges), x.shape)].to(x.device)


def channels_last(x):
    return sweep.permuted(x, lambda rank: [0, *range(2, rank), 1])


CHANGES = {
    "constant": constant,
    "extreme": extreme,
    "nan": functools.partial(extreme, has_nan=True),
    "channels-last": channels_last,
}


class OnlyLowered(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not LOWERED & {str(operator), str(operator.overloadpacket)}:
            raise NotImplementedError(operator)
        return operator(*args, **kwargs or {})


def is_fit(op, sample):
    """Libraries and GPU kernels may crash on bad data, so only what a CPU accepts is kept."""
    call = tree_map_only(
        torch.Tensor, lambda x: x.detach().cpu().clone(), (sample.input, sample.args, sample.kwargs)
    )
    try:
        with sweep.unseeded(), OnlyLowered():
            sweep.calling(op)([call])
    except Exception:
        return False
    return True


def in_form(op, samples, form):
    """The samples that stay valid in this form, and use only operators which Fusewire lowers."""
    torch.manual_seed(0)
    # Eager's vector and scalar code disagree on gradients at NaN.
    samples = [changed(sample, CHANGES[form], trains=form != "nan") for sample in samples]
    return [sample for sample in samples if is_fit(op, sample)]
