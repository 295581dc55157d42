"""One row times a matrix of 4096 x 4096, with plain and with quantised weights."""

from collections.abc import Callable

from torch import nn

from suites.decoding import Int4Linear, Int8Linear, dense
from workload import Target, Workload


def matvec(t: Target, layer: Callable[[int, int], nn.Module]) -> Workload:
    return Workload(t.place(layer(4096, 4096)), (t.randn(1, 4096),))


def plain_matvec(t: Target) -> Workload:
    return matvec(t, dense)


def int8_matvec(t: Target) -> Workload:
    return matvec(t, Int8Linear)


def int4_matvec(t: Target) -> Workload:
    return matvec(t, Int4Linear)


WORKLOADS = [plain_matvec, int8_matvec, int4_matvec]
