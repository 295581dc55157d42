"""Matmuls alone, to compare `fusewire:generate_products=true` with eager's library."""

import torch

from workload import Target, Workload


def product(t: Target, rows: int, columns: int, depth: int) -> Workload:
    weight = t.weight(columns, depth)
    return Workload(lambda x, w: torch.mm(x, w.t()), (t.randn(t.rows(rows), depth), weight))


def square_4096(t: Target) -> Workload:
    return product(t, 4096, 4096, 4096)


def tall_with_512_columns(t: Target) -> Workload:
    return product(t, 65536, 512, 2048)


def tall_with_depth_512(t: Target) -> Workload:
    return product(t, 65536, 2048, 512)


WORKLOADS = [square_4096, tall_with_512_columns, tall_with_depth_512]
