"""Rewrites of operators on complex tensors as operators on their real and imaginary parts."""

import functools
import threading
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from fusewire import _torch
from fusewire._importer.values import is_strided, leaves
from fusewire._tracing.eager_layouts import laid_out, models_of, order_of

aten = torch.ops.aten
Function = Callable[..., Any]
Parts = tuple[Any, Any]

TYPES = (torch.complex64, torch.complex128)
# These treat both parts alike, and take only tensors of the result's type.
LINEAR = """
    cat.default clone.default copy.default flip.default neg.default new_zeros.default roll.default
    select_backward.default select_scatter.default slice_backward.default slice_scatter.default
    stack.default sum.default sum.dim_IntList
"""


def is_complex(x: Any) -> bool:
    return isinstance(x, complex) or (isinstance(x, Tensor) and x.is_complex())


def parts_of(x: Any) -> Parts:
    if not isinstance(x, Tensor):
        return (x.real, x.imag) if isinstance(x, complex) else (x, 0.0)
    if not x.is_complex():
        return x, 0.0
    real, imaginary = aten.view_as_real(aten._conj(x) if x.is_conj() else x).unbind(-1)
    return real, -imaginary if x.is_conj() else imaginary


def multiply_add(x: Tensor, factor: Any, addend: Tensor) -> Tensor:
    if isinstance(factor, Tensor):
        return torch.addcmul(addend, x, factor)
    return torch.add(addend, x, alpha=factor)


def product(a: Any, b: Any) -> Parts:
    (p, q), (r, s) = parts_of(a), parts_of(b)
    if isinstance(p, Tensor) and p.is_cuda and is_complex(a) and is_complex(b):
        # Eager's GPU kernel does not round the first product of each part.
        return multiply_add(p, r, q * -s), multiply_add(p, s, q * r)
    return p * r - q * s, p * s + q * r


def total(sign: int, a: Any, b: Any, alpha: Any = 1) -> Parts:
    (p, q), (r, s) = parts_of(a), parts_of(b) if alpha == 1 else product(b, alpha)
    return (p + r, q + s) if sign > 0 else (p - r, q - s)


def polar(size: Tensor, angle: Tensor) -> Parts:
    return size * angle.cos(), size * angle.sin()


def part_by_part(operator: Function, *args: Any, **options: Any) -> Parts | None:
    tensors = [x for x in leaves(args) if isinstance(x, Tensor)]
    if len({x.dtype for x in tensors}) > 1 or options.get("dtype") not in (None, tensors[0].dtype):
        return None
    options.pop("dtype", None)

    def part(x: Any, which: int) -> Any:
        if isinstance(x, list | tuple):
            return [part(item, which) for item in x]
        # A copy of its own keeps a scatter from inheriting the storage of both parts.
        return parts_of(x)[which].clone() if isinstance(x, Tensor) else x

    return operator(*part(args, 0), **options), operator(*part(args, 1), **options)


def on_parts(operator: Function, formula: Function, otherwise: Function | None) -> Function:
    """`otherwise` is the rewrite, if any, that the operator has for other tensors."""
    state = threading.local()

    def rewrite(*args: Any, **options: Any) -> Any:
        given = list(leaves(args))
        is_ours = operator is aten.polar.default or any(map(is_complex, given))
        if not is_ours or getattr(state, "is_inside", False):
            return otherwise(*args, **options) if otherwise else NotImplemented
        state.is_inside = True  # Tracing looks the operator up again.
        try:
            whole = operator(*args, **options)
        finally:
            state.is_inside = False
        tensors = [whole, *(x for x in given if isinstance(x, Tensor))]
        types = (whole.dtype, whole.dtype.to_real()) if whole.dtype in TYPES else ()
        if not all(
            is_strided(x) and x.dtype in types and x.device == whole.device for x in tensors
        ):
            return whole
        # Only a scatter reads a copy into a view. Any other result must own all of its storage.
        owns_storage = _torch.statically_known_true(
            whole.untyped_storage().nbytes() == whole.numel() * whole.itemsize
        )
        with _torch.outside_tracing():
            if not (owns_storage or operator is aten.copy.default) or not (
                models := models_of(whole)
            ):
                return whole
            order = order_of(*models)
        if (parts := formula(*args, **options)) is None:
            return whole
        return aten.complex(*(laid_out(part, whole.shape, order) for part in parts))

    return rewrite


def with_complex_numbers(rewrites: dict[Any, Function]) -> dict[Any, Function]:
    linear = (attrgetter(name)(aten) for name in LINEAR.split())
    formulas: dict[Any, Function] = {
        aten.mul.Tensor: product,
        aten.mul.Scalar: product,
        aten.add.Tensor: functools.partial(total, 1),
        aten.sub.Tensor: functools.partial(total, -1),
        aten.polar.default: polar,
        **{operator: functools.partial(part_by_part, operator) for operator in linear},
    }
    return rewrites | {
        op: on_parts(op, formula, rewrites.get(op)) for op, formula in formulas.items()
    }
