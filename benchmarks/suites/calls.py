"""Calls of one tiny kernel, whose wall time is the host's."""

import torch

from workload import Target, Workload


def add_relu(t: Target) -> Workload:
    return Workload(lambda a, b: (a + b).relu(), (t.randn(64), t.randn(64)))


def row_softmax(t: Target) -> Workload:
    return Workload(lambda x: x.softmax(-1), (t.randn(4, 32),))


def sum_of_eight(t: Target) -> Workload:
    return Workload(lambda *xs: torch.sin(sum(xs[1:], xs[0])), tuple(t.randn(64) for _ in range(8)))


def mul_relu_train(t: Target) -> Workload:
    a, b = t.randn(64, grad=True), t.randn(64, grad=True)
    return Workload(lambda a, b: (a * b).relu(), (a, b), train=True)


WORKLOADS = [add_relu, row_softmax, sum_of_eight, mul_relu_train]
