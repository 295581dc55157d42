import pytest
import torch

import fusewire
from harness import engines
from harness.checking import Outcome, check, observe
from programs.operator_programs import PROGRAMS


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
