import pytest
import torch

import fusewire
from harness import engines
from harness.checking import Outcome, check, observe, param
from harness.marks import mostly_long
from programs.operator_programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_generated_code_matches_eager(name, engine):
    check(engine, *PROGRAMS[name]())


@pytest.mark.parametrize("fusion", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_interpreted_ir_matches_eager(name, fusion):
    check("interpreter", *PROGRAMS[name](), options={"fusion": fusion})


@pytest.mark.parametrize("engine", ["h100"])
@pytest.mark.parametrize("name", mostly_long(PROGRAMS, 3))
def test_nvrtc_compiles_it(name, engine):
    fn, *args = PROGRAMS[name]()
    with fusewire.explain() as report:
        observe(torch.compile(fn, backend=engines.compiling_for(engine)), args, "cpu")
    kernels = Outcome(report.to_dict()["graphs"]).kernels
    assert kernels
    assert all(kernel["registers"] > 0 for kernel in kernels)


@pytest.mark.parametrize(("offset", "rows", "columns"), [(0, 1, 2), (3, 2, 0), (-5, 0, 1)])
def test_a_large_diagonal_is_written_over_its_surroundings(offset, rows, columns, engine):
    def fn(x):
        whole = torch.diag_embed(x, offset, rows, columns)
        return whole, torch.diagonal_scatter(whole + 1, x * 2, offset, rows, columns)

    check(engine, fn, param(30, 100), exact=True)


@pytest.mark.parametrize("engine", ["cpu", "cpu-avx2"])
def test_an_operand_that_many_sums_share_is_transposed_first(engine):
    def fn(x, y):
        return torch.cdist(x, y, 1.0)

    x, y = (torch.randn(4, n, 32, 32).permute(0, 3, 1, 2).requires_grad_() for n in (48, 64))
    assert any(tiling.startswith("transpose") for tiling in check(engine, fn, x, y).tilings)
