"""A norm's backward with ever more column sums, to find where registers run out."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from workload import Target, Workload

WIDTHS = (128, 320, 512, 768, 1001, 2048, 4096, 7168)
BRANCHES = (1, 2, 4, 6, 8, 10, 12, 16, 24)
ELEMENTS = 1 << 24


def weighted_residuals(width: int, count: int, t: Target) -> Workload:
    """The pattern of mixed_residual_norm_train, with `count` branches."""

    def fn(w: Tensor, *operands: Tensor) -> tuple[Tensor, Tensor]:
        h = operands[0] * operands[count]
        for x, gain in zip(operands[1:count], operands[count + 1 :], strict=True):
            h = h + gain * x
        return h, F.rms_norm(h, (width,), w)

    # Dynamo would count each further workload as a recompilation of one function.
    fn.__code__ = fn.__code__.replace(co_name=f"branches_{width}_{count}")
    big = [t.randn(t.rows(ELEMENTS // width), width, grad=True) for _ in range(count)]
    w, *gains = (t.randn(width, grad=True) for _ in range(count + 1))
    return Workload(fn, (w, *big, *gains), True, (3 * count + 4) * big[0].nbytes)


def with_shape(width: int, count: int) -> Callable[[Target], Workload]:
    def build(t: Target) -> Workload:
        return weighted_residuals(width, count, t)

    build.__name__ = f"column_sums_{width}x{count}"
    return build


WORKLOADS = [with_shape(width, count) for width in WIDTHS for count in BRANCHES]
