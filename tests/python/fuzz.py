"""Runs random programs fused, unfused, in the interpreter and eagerly, and shrinks what differs.

python tests/python/fuzz.py --programs 20000
"""

import argparse
import multiprocessing
import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import islice

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd

import engines
from checking import layouts
from fuzz_programs import generate, without_unused_inputs

# One graph for several programs shares the cost of tracing and of starting a compiler.
PROGRAMS_PER_GRAPH = 10
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FUSED, UNFUSED = {"fusion": True}, {"fusion": False}
TRACING_ALONE = aot_autograd(
    fw_compiler=lambda graph, _: make_boxed_func(graph.forward), keep_inference_input_mutations=True
)


def plan_for(group):
    """What a group of programs is compiled for, fused and unfused first, and if it is dynamic."""
    hosted = ("hosted-cuda", "hosted-sm90", "hosted-cuda", "hosted-sm80", "hosted-sm90")[
        group // 2 % 5
    ]
    engine = "cuda" if DEVICE == "cuda" else ("cpu", hosted)[group % 2]
    reference = "interpreter" if DEVICE == "cpu" and group % 7 else engine
    fused = FUSED | ({"generate_products": True} if group % 3 else {})
    settings = [(reference, fused), (reference, UNFUSED)]
    return settings + [(engine, fused)] * (reference != engine), group % 23 == 11


class Together(torch.nn.Module):
    """Several programs, with their inputs and their outputs each in one flat list."""

    def __init__(self, programs):
        super().__init__()
        self.parts = [(program.function(), len(program.inputs)) for program in programs]

    def forward(self, *inputs):
        outputs = []
        for fn, arity in self.parts:
            outputs += fn(*inputs[:arity])
            inputs = inputs[arity:]
        return outputs


def flat_arguments(programs):
    return [tensor for program in programs for tensor in program.arguments(DEVICE)]


def observe(fn, programs):
    """For each program, its inputs after the call and its outputs."""
    arguments = flat_arguments(programs)
    inputs, outputs = iter(arguments), iter(fn(*arguments))
    return [[*islice(inputs, len(p.inputs)), *islice(outputs, len(p.outputs))] for p in programs]


def difference(program, got, want, is_same_engine):
    for name, ours, theirs in zip([*program.inputs, *program.outputs], got, want, strict=True):
        slack = program.slacks[name]
        distance = 0 if is_same_engine and not slack.is_summed else slack.distance
        try:
            torch.testing.assert_close(ours, theirs, rtol=0, atol=distance, equal_nan=True)
        except AssertionError as error:
            return f"{name}: {' '.join(str(error).split())}"
    return None if layouts(got) == layouts(want) else f"{layouts(got)} against {layouts(want)}"


def compiled(programs, backend, dynamic):
    torch.compiler.reset()
    if dynamic:
        return torch.compile(Together(programs), backend=backend, fullgraph=True, dynamic=True)
    # Dynamo would add nothing here but half of the time.
    return backend(Together(programs), flat_arguments(programs))


def differences(programs, settings, dynamic):
    """What is wrong, by place. With no settings, PyTorch's own tracing is what is checked."""
    want = observe(Together(programs), programs)
    backend = engines.Switchable(settings) if settings else TRACING_ALONE
    seen = {}
    try:
        fn = compiled(programs, backend, dynamic)
        for choice, setting in enumerate(settings or ["tracing"]):
            backend.chosen = choice
            seen[f"{setting} against eager"] = (observe(fn, programs), want)
    except Exception as error:
        return dict.fromkeys(range(len(programs)), f"{type(error).__name__}: {error}")
    if settings:
        seen["fused against unfused"] = [got for got, _ in seen.values()][:2]
    return {
        place: f"{label}: {wrong}"
        for label, (ours, theirs) in seen.items()
        for place, program in enumerate(programs)
        if (wrong := difference(program, ours[place], theirs[place], theirs is not want))
    }


def simpler_programs(program):
    for place in reversed(range(len(program.lines))):
        dropped = program.lines[place].partition(" = ")[0]
        lines = program.lines[:place] + program.lines[place + 1 :]
        outputs = [name for name in program.outputs if name != dropped]
        yield without_unused_inputs(replace(program, lines=lines, outputs=outputs))
    for dropped in program.outputs:
        yield replace(program, outputs=[name for name in program.outputs if name != dropped])


def shrink(program, fails):
    def still_fails(candidate):
        try:
            return fails(candidate)
        except Exception:
            return False  # Eager does not take it.

    while simpler := next(filter(still_fails, simpler_programs(program)), None):
        program = simpler
    return program


def runs_eagerly(program):
    """It was written on the CPU, and a GPU lacks some operators for some types."""
    try:
        program.function()(*program.arguments(DEVICE))
    except NotImplementedError:
        return False
    return True


def check_group(group):
    """How many of its programs pass, how many tracing gets wrong, and reports of the others."""
    warnings.simplefilter("ignore")
    settings, dynamic = plan_for(group)
    first = group * PROGRAMS_PER_GRAPH
    programs = [generate(seed) for seed in range(first, first + PROGRAMS_PER_GRAPH)]
    programs = list(filter(runs_eagerly, programs))
    together = differences(programs, settings, dynamic)

    def fails(program):
        wrong = differences([program], settings, dynamic)
        return wrong[0] if wrong and not differences([program], [], dynamic) else None

    suspects = [programs[i] for i in together if differences([programs[i]], settings, dynamic)]
    reports = []
    if together and not suspects and not differences(programs, [], dynamic):
        reports.append(f"group {group}, but none of its programs alone: {min(together.values())}\n")
    for small in (shrink(program, fails) for program in suspects if fails(program)):
        reports.append(f"seed {small.seed}: {fails(small)[:600]}\n{small.inputs}\n{small.source()}")
    return len(programs) - len(suspects), max(0, len(suspects) - len(reports)), reports


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=1000, help="how many must be checked")
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    passed = untraceable = failed = 0
    group = options.seed // PROGRAMS_PER_GRAPH
    jobs = len(os.sched_getaffinity(0))
    while (missing := options.programs - passed - failed) > 0:
        # Compiled code stays loaded, so workers are replaced at times.
        groups = range(group, group + min(250 * jobs, -(-missing // PROGRAMS_PER_GRAPH)))
        group = groups.stop
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            for good, excused, reports in pool.map(check_group, groups):
                passed, untraceable, failed = (
                    passed + good,
                    untraceable + excused,
                    failed + len(reports),
                )
                print(*reports, sep="\n", end="", flush=True)
                print(f"{passed + failed} checked", end="\r", file=sys.stderr, flush=True)
    print(f"{passed} passed, {failed} failed, {untraceable} skipped")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
