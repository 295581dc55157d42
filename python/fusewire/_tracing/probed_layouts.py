"""Tables of operators that tracing may lay out wrongly, and for which eager itself is asked.

Eager's choice depends on the device and the release. test_layout_sweep.py finds what belongs here.
"""

import contextlib
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from fusewire import _torch
from fusewire._importer.values import nodes_in
from fusewire._tracing.probing import order_in_eager

Function = Callable[..., Any]

# Zero is a valid index, and one a valid divisor.
PROBED_WITH_ZEROS = """
    channel_shuffle log_sigmoid_forward native_dropout_backward nll_loss2d_forward
    max_unpool2d max_unpool3d reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
    replication_pad2d replication_pad3d reflection_pad2d_backward reflection_pad3d_backward
    replication_pad2d_backward replication_pad3d_backward
"""
# These may permute even a contiguous tensor.
TRANSFORMS = "_fft_c2c _fft_c2r _fft_r2c"
PROBED_WITH_ONES = """
    copysign.Tensor div.Tensor_mode floor_divide heaviside ldexp.Tensor logaddexp logical_and
    logical_or logical_xor special_xlog1py xlogy.Tensor
"""
BATCH_NORMS = """
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit.no_stats
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    _batch_norm_with_update _batch_norm_with_update_functional
"""
# Functions that PyTorch takes apart before a table of decompositions sees them.
COMPOSITES = re.compile(r"_?(interpolate|upsample|max_pool1d)")


def may_be_mistraced(args: Sequence[Any], if_contiguous: bool = False) -> bool:
    """As a rule tracing is right for contiguous tensors."""
    tensors = [x for x in args if isinstance(x, Tensor)]
    if any(x.layout != torch.strided or not (x.is_cpu or x.is_cuda) for x in tensors):
        return False
    with _torch.outside_tracing():
        return if_contiguous or any(
            not model.is_contiguous() or _torch.memory_format_of(model) != torch.contiguous_format
            for model in map(_torch.at_traced_sizes, tensors)
            if model is not None
        )


def in_order(results: Any, order: list[int]) -> Any:
    """The results, with the first one's dimensions laid out in `order`, outermost first."""
    if not isinstance(results, Tensor):
        return (in_order(results[0], order), *results[1:])
    with _torch.outside_tracing():
        model = _torch.at_traced_sizes(results)
        if model is None or model.permute(order).is_contiguous():
            return results
    dense = results.permute(order).clone(memory_format=torch.contiguous_format)
    # The second copy, which fusion removes, keeps the result from being a view.
    return dense.permute([order.index(dim) for dim in range(len(order))]).clone()


def probed(operator: Function, eager: Function, fill: int, if_contiguous: bool) -> Function:
    """Lays the first result out as `eager` does for tensors that are full of `fill`."""
    state = threading.local()

    def correction(*args: Any, **options: Any) -> Any:
        if getattr(state, "is_inside", False) or not may_be_mistraced(args, if_contiguous):
            return NotImplemented
        if (order := order_in_eager(eager, args, options, fill)) is None:
            return NotImplemented
        state.is_inside = True  # Tracing looks the operator up again.
        try:
            return in_order(operator(*args, **options), order)
        finally:
            state.is_inside = False

    return correction


def is_composite(function: Any) -> bool:
    return COMPOSITES.match(getattr(function, "__name__", "")) is not None


class CorrectedComposites(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Function,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        results = function(*args, **kwargs or {})
        if not is_composite(function) or not may_be_mistraced(args):
            return results
        order = order_in_eager(function, args, kwargs or {}, 0)
        return results if order is None else in_order(results, order)


def correcting_composites(module: fx.GraphModule) -> contextlib.AbstractContextManager[Any]:
    """The mode slows every call of a trace, so only graphs that need it get it."""
    is_needed = any(is_composite(node.target) for node in nodes_in(module))
    return CorrectedComposites() if is_needed and _torch.LAYOUTS else contextlib.nullcontext()


def batch_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *_: Any) -> Tensor:
    """Tracing hides that eager may choose cuDNN, which has layouts of its own."""
    statistics = (x if weight is None else weight).new_zeros(2, x.shape[1])
    return torch.nn.functional.batch_norm(x, statistics[0], statistics[1], weight, bias)


def normal(mean: Tensor, deviation: Tensor, **_: Any) -> Tensor:
    """Compiling must not advance the user's generator."""
    return torch.normal(mean, deviation, generator=torch.Generator(mean.device))


def corrections(
    names: str, fill: int, eager: Function | None = None, if_contiguous: bool = False
) -> dict[Any, Function]:
    paths = (name if "." in name else f"{name}.default" for name in names.split())
    operators = (attrgetter(path)(torch.ops.aten) for path in paths)
    return {
        operator: probed(operator, eager or operator, fill, if_contiguous) for operator in operators
    }


PROBED_CORRECTIONS = {
    **corrections(PROBED_WITH_ZEROS, 0),
    **corrections(PROBED_WITH_ONES, 1),
    **corrections(TRANSFORMS, 0, if_contiguous=True),
    **corrections(BATCH_NORMS, 0, batch_norm),
    **corrections("normal.Tensor_Tensor", 1, normal),
}
