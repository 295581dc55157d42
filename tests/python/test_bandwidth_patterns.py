"""The bandwidth benchmark's patterns, at a small size."""

import pytest

from bandwidth.patterns import PATTERNS, Point
from checking import check


@pytest.mark.parametrize("pattern", PATTERNS)
def test_pattern_and_its_backward(pattern, engine):
    work = PATTERNS[pattern](Point(pattern, True, "float32", 48, 257))
    assert check(engine, work.fn, *work.args).kernels
    assert work.floor_bytes >= 2 * work.args[0].nbytes
