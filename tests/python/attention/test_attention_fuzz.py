"""A seeded slice of the attention fuzzer. `make fuzz-attention` runs many more programs."""

import pytest

from fuzzers.attention import check_seed


@pytest.mark.parametrize("first", [0, 4, 8])
def test_random_attention(first):
    assert sum(check_seed(seed) for seed in range(first, first + 4)) > 0


FAULTS = {"a mask of keys alone": 73, "two rows that cancel": 770, "the library's backward": 1565}


@pytest.mark.parametrize("seed", FAULTS.values(), ids=FAULTS)
def test_a_program_that_found_a_fault(seed):
    assert check_seed(seed) > 0
