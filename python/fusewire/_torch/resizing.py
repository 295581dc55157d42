"""Keeps PyTorch from tracing the resizing of images as indexing, whose backward is a scatter."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fusewire._torch.composites import COMPOSITES, decomposed_by
from fusewire._torch.names import Feature

RESIZING = Feature(
    "the tracing of interpolate as one operator",
    keys="torch._C:DispatchKey",
    output_size="torch._decomp.decompositions:upsample_compute_output_size",
    memory_format_of="torch._prims_common:suggest_memory_format",
)

NAMES = """
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa
"""
# Eager's backward of the others is contiguous.
KEEP_MEMORY_FORMAT = (
    "upsample_nearest2d",
    "_upsample_nearest_exact2d",
    "upsample_bilinear2d",
    "upsample_trilinear3d",
    "_upsample_bilinear2d_aa",
)


def with_sizes(operator: Any, x: Tensor, size: Any, *rest: Any) -> Any:
    """The overload that takes either sizes or factors, in terms of the one that takes both."""
    *flags, factors = rest
    sizes = RESIZING.output_size(x.size(), size, factors)
    return operator(x, sizes, *flags, *(factors or ()))


def empty_gradient(keeps_format: bool) -> Callable[..., Tensor]:
    def meta(gradient: Tensor, _output: Any, sizes: Sequence[int], *_: Any, **__: Any) -> Tensor:
        layout = RESIZING.memory_format_of(gradient) if keeps_format else torch.contiguous_format
        like: Any = {"dtype": gradient.dtype, "device": gradient.device}
        return torch.empty(sizes, memory_format=layout, **like)

    return meta


@functools.cache
def allow_symbolic_sizes() -> None:
    """This stays in force, since compiled autograd traces a backward again later."""
    for name in NAMES.split():
        backward = getattr(torch.ops.aten, f"{name}_backward").default
        if RESIZING.keys.Meta not in backward.py_kernels:
            backward.py_impl(RESIZING.keys.Meta)(empty_gradient(name in KEEP_MEMORY_FORMAT))


@contextlib.contextmanager
def kept_whole() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if RESIZING and COMPOSITES:
            allow_symbolic_sizes()
            for packet in (getattr(torch.ops.aten, name) for name in NAMES.split()):
                stack.enter_context(decomposed_by(packet.default, None))
                kernel = functools.partial(with_sizes, packet.default)
                stack.enter_context(decomposed_by(packet.vec, kernel))
        yield
