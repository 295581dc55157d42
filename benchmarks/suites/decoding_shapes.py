"""Decoding steps of four layers, at other batches, widths and caches. Half of a cache is filled."""

from collections.abc import Callable

from suites.decoding import Int4Linear, Int8Linear, Linear, dense, step
from workload import Target, Workload


def with_shape(
    batch: int, width: int, hidden: int, room: int, linear: Linear = dense
) -> Callable[[Target], Workload]:
    def build(t: Target) -> Workload:
        return step(t, t.pick(batch, 2), width, hidden, 4, linear, 32000, t.pick(room, 256))

    build.__name__ = f"{linear.__name__.lower()}_{batch}x{width}_cache{room}"
    return build


WORKLOADS = [
    with_shape(1, 1536, 8960, 256),
    with_shape(1, 3584, 18944, 32768),
    with_shape(1, 2560, 6912, 4096, Int4Linear),
    with_shape(2, 3072, 8192, 512),
    with_shape(2, 2560, 9728, 16384),
    with_shape(4, 1536, 4224, 8192),
    with_shape(4, 3584, 9472, 1024, Int8Linear),
    with_shape(8, 2560, 6912, 256),
    with_shape(8, 3072, 8192, 32768),
    with_shape(32, 1536, 8960, 256),
    with_shape(32, 3584, 18944, 4096),
    with_shape(64, 2560, 6912, 256),
    with_shape(64, 3072, 8192, 2048),
    with_shape(64, 3072, 8192, 512, Int8Linear),
]
