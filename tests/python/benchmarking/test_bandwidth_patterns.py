"""The bandwidth benchmark's patterns, at sizes that are just large enough for their tilings."""

import pytest

from bandwidth.patterns import MIDDLE, PATTERNS, Point
from harness.checking import check

ELEMENTS = 70_000


@pytest.mark.parametrize(
    ("dtype", "width"), [("bfloat16", 3), ("float32", 63), ("bfloat16", 257), ("float32", 20_001)]
)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_pattern_and_its_backward(pattern, dtype, width, engine):
    rows = max(ELEMENTS // width, MIDDLE if pattern == "middle_squares" else 0) + 1
    work = PATTERNS[pattern](Point(pattern, True, dtype, rows, width))

    def fn(*args):  # Eager's column sums in bfloat16 are too rough to compare with.
        result = work.fn(*(x.float() if x.is_floating_point() else x for x in args))
        return result.to(args[0].dtype)

    assert check(engine, fn, *work.args).kernels
    assert work.floor_bytes >= 2 * work.args[0].nbytes
