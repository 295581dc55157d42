"""Changes how tracing expands an operator that PyTorch writes in terms of others."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fusewire._torch.names import Feature

Kernel = Callable[..., Any]

COMPOSITES = Feature(
    "our own forms of composite operators",
    keys="torch._C:DispatchKey",
    kernels="torch:ops.aten.upsample_nearest2d.vec.py_kernels",
    cache="torch:ops.aten.upsample_nearest2d.vec._dispatch_cache",
    call="torch:ops.aten.upsample_nearest2d.vec._op_dk",
)


def expand(operator: Any, *args: Any, **options: Any) -> Any:
    """Runs PyTorch's own form of a composite operator."""
    return operator._op_dk(COMPOSITES.keys.CompositeImplicitAutograd, *args, **options)


@contextlib.contextmanager
def decomposed_by(operator: Any, kernel: Kernel | None) -> Iterator[None]:
    """With no kernel the operator stays whole."""
    composite = COMPOSITES.keys.CompositeImplicitAutograd
    before = dict(operator.py_kernels)
    keys = [key for key in (COMPOSITES.keys.Autograd, composite) if key in before]
    for key in keys:
        del operator.py_kernels[key]
    operator.py_kernels.update(dict.fromkeys(keys or [composite], kernel) if kernel else {})
    operator._dispatch_cache.clear()
    try:
        yield
    finally:
        operator.py_kernels.pop(composite, None)
        operator.py_kernels.update(before)
        operator._dispatch_cache.clear()


@contextlib.contextmanager
def replaced(kernels: Mapping[Any, Kernel]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for operator, kernel in kernels.items() if COMPOSITES else ():
            stack.enter_context(decomposed_by(operator, kernel))
        yield
