"""How to declare a single layer as a workload."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from workload import Builder, Target, Workload, in_float32

Maker = Callable[[Target], Tensor]


class Layers(list[Builder]):
    def module(self, name: str, make: Callable[[], Any], *inputs: Any, train: bool = True) -> None:
        """An input is a shape, whose first size shrinks on a CPU, or a function of the target.

        Images are measured twice: contiguous in float32, and channels-last in the target's type.
        """

        def build(t: Target, last: bool) -> Workload:
            dtype = torch.float32 if is_image and not last else t.dtype

            def tensor(spec: Any) -> Tensor:
                if callable(spec):
                    return spec(t)
                x = torch.randn(t.rows(spec[0]), *spec[1:], dtype=dtype)
                if last and x.ndim > 3:
                    x = x.movedim(1, -1).contiguous().movedim(-1, 1)
                return x.requires_grad_(train)

            fn = make()
            fn = fn.to(dtype) if isinstance(fn, nn.Module) else fn
            work = Workload(fn, tuple(map(tensor, inputs)), train, fullgraph=False)
            # Eager's own kernels for halves and for channels-last are at times far off.
            work.reference = in_float32(work)
            return work

        is_image = name.startswith("image_")
        for last in (False, True) if is_image else (False,):
            self.append(partial(build, last=last))
            self[-1].__name__ = name + "_last" * last

    def function(self, name: str, fn: Callable[..., Any], *inputs: Any, train: bool = True) -> None:
        self.module(name, lambda: fn, *inputs, train=train)


def ids(high: int, rows: int, *rest: int) -> Maker:
    return lambda t: t.ids(high, t.rows(rows), *rest)


def skewed(high: int, rows: int) -> Maker:
    return lambda t: (torch.rand(t.rows(rows)) ** 8 * high).long()


def fp32(rows: int, *rest: int) -> Maker:
    return lambda t: torch.randn(t.rows(rows), *rest, requires_grad=True)
