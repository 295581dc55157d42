"""A seeded slice of the fuzzer. `make fuzz` runs many more programs."""

import pytest

from fuzzers import fuzz, fuzz_programs
from harness.marks import mostly_long


@pytest.mark.parametrize("group", mostly_long(range(22), 3))
def test_random_programs(group):
    passed, _, reports = fuzz.check_group(group)
    assert not reports, "\n".join(reports)
    assert passed > 0


def test_a_failure_shrinks_to_the_lines_that_cause_it():
    programs = (fuzz_programs.Writer(seed).write() for seed in range(999))
    program = next(p for p in programs if "x0.abs()" in p.source())

    def fails(candidate):
        candidate.function()(*candidate.arguments("cpu"))
        return "x0.abs()" in candidate.source()

    assert len(program.lines) > 1
    assert len(fuzz.shrink(program, fails).lines) == 1
