"""Random programs and those for the lowering rules, captured wherever they can be."""

import gc

import pytest
import torch

from fuzzers import fuzz
from fuzzers.fuzz_programs import Call, Writer, is_writable
from harness.checking import assert_same, layouts, observe
from harness.hosted_graphs import Graphs, borrowing_everything
from programs.operator_programs import PROGRAMS

ON_GPU = fuzz.DEVICE == "cuda"
CALLS = 4


@pytest.fixture(params=["in_the_pool", "borrowing"])
def graphs(request):
    gc.collect()  # A pool that is left from another test would not count captures.
    engine = "cuda" if ON_GPU else "hosted-cuda"
    if request.param == "in_the_pool":
        yield Graphs(engine)
        return
    with borrowing_everything(engine) as borrowing:
        yield borrowing


@pytest.mark.parametrize("group", range(40 if ON_GPU else 4))
def test_random_programs_on_changing_inputs(graphs, group):
    seeds = range(5 * group, 5 * group + 5)
    programs = list(filter(fuzz.runs_eagerly, (Writer(seed).write() for seed in seeds)))

    def results(captures):
        options = {"cuda_graphs": captures}
        staying = [x for program in programs for x in program.arguments(fuzz.DEVICE)]
        fn = fuzz.WithoutNumbers(fuzz.together(programs))
        compiled = graphs(fn, staying, options=options)

        def call(sign, stays):
            def run(_scale, _count, *fresh):
                given = staying if stays else fresh
                pairs = [pair for pair in zip(fresh, given, strict=True) if is_writable(pair[0])]
                for x, target in pairs:
                    target.copy_(x * sign if x.is_floating_point() else x)
                outputs = compiled(*given)
                for x, target in pairs:
                    x.copy_(target)
                return [output.clone() for output in outputs] if stays else outputs

            return fuzz.observe(run, programs, Call())

        return [call((-1) ** i, stays) for stays in (False, True) for i in range(CALLS)]

    for replayed, launched in zip(results(True), results(False), strict=True):
        for program, got, want in zip(programs, replayed, launched, strict=True):
            assert fuzz.difference(program, got, want, True) is None, program.source()
    assert graphs.captures > 0


@pytest.mark.parametrize("name", list(PROGRAMS)[:: 1 if ON_GPU else 12])
def test_forward_and_backward(graphs, name):
    fn, *args = PROGRAMS[name]()
    if isinstance(fn, torch.nn.Module):
        fn.to(graphs.device).eval()
    compiled = graphs.compile(fn, mode="reduce-overhead")
    (want, wanted_gradients), *later = (
        observe(compiled, args, graphs.device) for _ in range(CALLS)
    )
    for got, gradients in later:
        assert_same(got + gradients, want + wanted_gradients, exact=False)
        assert layouts(got) == layouts(want)
    assert graphs.failures == 0
