"""A norm's backward with ever more column sums, to find where registers run out."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from workload import Target, Workload

WIDTH = 512


def weighted_residuals(count: int, t: Target) -> Workload:
    """The pattern of mixed_residual_norm_train, with `count` branches."""

    def fn(w: Tensor, *operands: Tensor) -> tuple[Tensor, Tensor]:
        h = operands[0] * operands[count]
        for x, gain in zip(operands[1:count], operands[count + 1 :], strict=True):
            h = h + gain * x
        return h, F.rms_norm(h, (WIDTH,), w)

    # Dynamo would count each further workload as a recompilation of one function.
    fn.__code__ = fn.__code__.replace(co_name=f"branches_{count}")
    big = [t.randn(t.rows(32768), WIDTH, grad=True) for _ in range(count)]
    w, *gains = (t.randn(WIDTH, grad=True) for _ in range(count + 1))
    return Workload(fn, (w, *big, *gains), True, (3 * count + 4) * big[0].nbytes)


def with_branches(count: int) -> Callable[[Target], Workload]:
    def build(t: Target) -> Workload:
        return weighted_residuals(count, t)

    build.__name__ = f"column_sums_{count}"
    return build


WORKLOADS = [with_branches(count) for count in range(1, 25)]
