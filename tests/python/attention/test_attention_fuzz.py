"""A seeded slice of the attention fuzzer. `make fuzz-attention` runs many more programs."""

import pytest

from fuzzers.attention import check_seed


@pytest.mark.parametrize("first", [0, 4, 8])
def test_random_attention(first):
    assert sum(check_seed(seed) for seed in range(first, first + 4)) > 0


def test_a_mask_of_keys_alone_that_is_added_to_a_bias_of_keys():
    assert check_seed(73) > 0

