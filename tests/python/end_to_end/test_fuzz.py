"""A seeded slice of the fuzzer. `make fuzz` runs many more programs."""

import pytest

from fuzzers import fuzz, fuzz_programs


@pytest.mark.parametrize(
    "group", [*range(11), *(pytest.param(n, marks=pytest.mark.long) for n in range(11, 22))]
)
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
