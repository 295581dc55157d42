import pytest
import torch

import engines
import fusewire
from checking import Outcome, check, ints, observe, randn
from programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_generated_code_matches_eager(name, engine):
    check(engine, *PROGRAMS[name]())


@pytest.mark.parametrize("fusion", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_interpreted_ir_matches_eager(name, fusion):
    check("interpreter", *PROGRAMS[name](), options={"fusion": fusion})


@pytest.mark.parametrize("engine", ["h100"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_nvrtc_compiles_it(name, engine):
    fn, *args = PROGRAMS[name]()
    with fusewire.explain() as report:
        observe(torch.compile(fn, backend=engines.compiling_for(engine)), args, "cpu")
    kernels = Outcome(report.to_dict()["graphs"]).kernels
    assert kernels
    assert all(kernel["registers"] > 0 for kernel in kernels)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_layout_of_indices_shows_in_the_result(dynamic, engine):
    """Tracing gets these strides wrong."""

    def fn(x, y, rows, grid):
        return x[:, rows] * 2, y[grid.t()], y[:, grid.t()]

    x = randn(4, 17, 1).permute(2, 1, 0)
    check(engine, fn, x, randn(5, 6), ints(0, 17, 9), ints(0, 5, 3, 4), exact=True, dynamic=dynamic)
