"""Inductor's names in `options`, and PyTorch's other arguments of torch.compile."""

import logging

import pytest
import torch
from torch.testing import assert_close

from fusewire._driver.settings import AUTOTUNING, COUNTERPARTS, note_ignored, settings_of
from fusewire._torch.inductor import inductors_defaults


def text_of(options, mode=None):
    return settings_of(mode, options, False).parsed().text()


@pytest.mark.parametrize("value", [False, True])
@pytest.mark.parametrize("name", COUNTERPARTS)
def test_a_counterpart_takes_effect(name, value):
    assert (
        text_of({name: value}) == text_of({COUNTERPARTS[name]: value}) != text_of({name: not value})
    )


def test_our_own_name_wins():
    assert text_of({"triton.cudagraphs": True, "cuda_graphs": False}) == text_of(
        {"cuda_graphs": False}
    )


def test_any_tuning_flag_turns_timing_on():
    assert text_of({"max-autotune": True, "benchmark_fusion": False}) == text_of({}, "max-autotune")
    assert text_of({"max_autotune": False}) == text_of({})


def test_the_names_are_inductors():
    assert {*COUNTERPARTS, *AUTOTUNING} <= inductors_defaults().keys()


def test_all_of_inductors_defaults_are_accepted_with_one_line(caplog):
    note_ignored.cache_clear()
    with caplog.at_level(logging.WARNING, "fusewire"):
        logging.getLogger("fusewire").addHandler(caplog.handler)
        for _ in range(2):
            text_of(inductors_defaults())
        logging.getLogger("fusewire").removeHandler(caplog.handler)
    (line,) = {record for record in caplog.records if record.name == "fusewire"}
    assert "only tune Inductor" in line.getMessage()
    assert "shape_padding" in line.getMessage()


@pytest.mark.parametrize(
    "name", ["freezing", "post_grad_custom_post_pass", "custom_partitioner_fn"]
)
def test_what_would_change_the_program_is_an_error(name):
    with pytest.raises(RuntimeError, match=f"'{name}' would change the program"):
        text_of({name: print})


@pytest.mark.parametrize(
    ("typo", "meant"), [("cuda_graph", "cuda_graphs"), ("triton.cudagraph", "triton.cudagraphs")]
)
def test_a_typo_gets_the_nearest_name(typo, meant):
    with pytest.raises(RuntimeError, match=f'no option "{typo}". Did you mean "{meant}"'):
        text_of({typo: True})


@pytest.mark.parametrize("mode", torch._inductor.list_mode_options())
def test_every_mode_of_pytorchs_works(mode):
    x = torch.randn(5, 7)
    assert_close(
        torch.compile(lambda x: x.softmax(0) * 2, backend="fusewire", mode=mode)(x),
        x.softmax(0) * 2,
    )
