"""Compares random programs with eager, and shrinks those that differ.

cd tests/python && python -m fuzzers.fuzz --programs 20000

A near twin of each program fills the cache first. Then the program is compiled as users do it, and
called again with other offsets, aliasing and scalars. Fused and unfused are compared too.
"""

import argparse
import contextlib
import faulthandler
import functools
import itertools
import multiprocessing
import os
import re
import sys
import tempfile
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from itertools import islice

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd

from fusewire import _backend
from fuzzers.fuzz_families import Chain, SmallChain, Training, Windows
from fuzzers.fuzz_programs import BREAK, SCOPE, Call, Writer, without_unused_inputs
from harness import engines
from harness.checking import layouts

# One graph for several programs shares the cost of tracing and of starting a compiler.
PROGRAMS_PER_GRAPH = 10
GROUPS_PER_PROCESS = 250  # Compiled code stays loaded.
MOST_SECONDS_FOR_A_GROUP = 600
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FUSED, UNFUSED = {"fusion": True}, {"fusion": False}
TRACING_ALONE = aot_autograd(
    fw_compiler=lambda graph, _: make_boxed_func(graph.forward), keep_inference_input_mutations=True
)
FAMILIES = [Writer] * 6 + [Windows, Training, Chain, Windows, Training]
OTHER_CALLS = [
    Call(offset=3),
    Call(stagger=4),
    Call(stagger=7),
    Call(stagger=4, offset=5),
    Call(stagger=0),
    Call(scale=2.0, count=70),
]


@dataclass(frozen=True)
class Plan:
    """How a group of programs is written and run."""

    family: type
    engine: str
    options: dict
    reference: str | None  # The engine on which fused and unfused are compared.
    is_dynamic: bool
    twin: list  # Calls.
    calls: list
    has_hooks: bool


def plan_for(group):
    turn, family = group // len(FAMILIES), FAMILIES[group % len(FAMILIES)]
    hosted = ("hosted-cuda", "hosted-sm90", "hosted-cuda", "hosted-sm80", "hosted-sm90")
    engine = "cuda" if DEVICE == "cuda" else ("cpu", hosted[group // 2 % 5])[group % 2]
    reference = "interpreter" if DEVICE == "cpu" and group % 7 else engine
    # A twin that differs in nothing must be a hit.
    twin, calls = [Call(offset=8 * (turn % 2))], [Call(), Call(offset=8), Call()]
    if family is Windows:
        first, second = OTHER_CALLS[turn % 6], [Call(), *OTHER_CALLS][turn // 6 % 7]
        scalars = [Call(scale=4.0, count=5), Call(scale=0.25)] * (first.count != Call().count)
        twin, calls = [second, first, *scalars[:1]], [first, second, *scalars, *OTHER_CALLS[:5]]
        twin = twin if scalars else twin[:1]
    return Plan(
        SmallChain if family is Chain and engine.startswith("hosted") else family,
        engine,
        {"generate_products": True} if group % 3 else {},
        reference if family is Writer else None,
        group % 23 == 11,
        twin,
        calls,
        family is Training and turn % 3 == 0,
    )


def together(programs):
    """One function of `s`, `n` and all inputs, in which the programs share their graph breaks."""

    def renamed(place, text):
        return re.sub(r"\b([xv]\d+)", rf"\1_{place}", text)

    def listed(field):
        return "".join(
            renamed(i, f"{x}, ") for i, p in enumerate(programs) for x in getattr(p, field)
        )

    texts = (renamed(i, "".join(f"{line}\n" for line in p.lines)) for i, p in enumerate(programs))
    stages = itertools.zip_longest(*(text.split(f"{BREAK}\n") for text in texts), fillvalue="")
    body = f"{BREAK}\n".join(map("".join, stages)) + f"return [{listed('outputs')}]"
    scope = dict(SCOPE)
    exec(f"def fn(s, n, {listed('inputs')}):\n " + body.replace("\n", "\n "), scope)
    return scope["fn"]


def observe(fn, programs, call):
    """For each program: its inputs after the call, its outputs, and its gradients."""
    leaves = arguments = [x for program in programs for x in program.arguments(DEVICE, call)]
    if programs[0].trains:
        arguments = [leaf.requires_grad_() * 1 for leaf in leaves]
    results, gradients = fn(call.scale, call.count, *arguments), []
    if programs[0].trains and leaves:
        loss = sum((x * torch.ones_like(x).cumsum(-1).cos()).sum() for x in (*arguments, *results))
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
    inputs, outputs, gradients = iter(arguments), iter(results), iter(gradients)
    return [
        (
            [*islice(inputs, len(p.inputs)), *islice(outputs, len(p.outputs))],
            list(islice(gradients, len(p.inputs))),
        )
        for p in programs
    ]


def difference(program, got, want, is_same_engine=False):
    names = [*program.inputs, *program.outputs, *(program.inputs if program.trains else ())]
    pairs = zip(itertools.chain(*got), itertools.chain(*want), strict=True)
    for name, (ours, theirs) in zip(names, pairs, strict=True):
        slack = program.slacks[name]
        distance = 0 if is_same_engine and not slack.is_summed else slack.distance
        try:
            torch.testing.assert_close(
                ours, theirs, rtol=distance * program.trains, atol=distance, equal_nan=True
            )
        except AssertionError as error:
            return f"{name}: {' '.join(str(error).split())}"
    ours, theirs = layouts(got[0]), layouts(want[0])
    return None if ours == theirs else f"layouts {ours} against {theirs}"


def as_users_do(programs, plan):
    """Yields a label, what was seen, and what should have been."""
    services, fn = replace(engines.SERVICES[plan.engine], keeps_traces=True), together(programs)
    backend = functools.partial(
        _backend.compile_with, services, options=engines.CHECKED | plan.options
    )
    hooks = torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda saved: saved)
    wanted = functools.cache(lambda call: observe(fn, programs, call))
    for who, calls in (("the twin", plan.twin), ("after its twin", plan.calls)):
        torch.compiler.reset()
        compiled = torch.compile(fn, backend=backend, dynamic=plan.is_dynamic or None)
        for number, call in enumerate(calls):
            with hooks if plan.has_hooks else contextlib.nullcontext():
                got = observe(compiled, programs, call)
            yield f"{who}, call {number} {call} on {plan.engine}", got, wanted(call), False


class WithoutNumbers(torch.nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, *inputs):
        return self.fn(Call().scale, Call().count, *inputs)


def fused_and_unfused(programs, plan):
    if plan.reference is None:
        return
    fn = together(programs)
    backend = engines.Switchable([(plan.reference, plan.options | how) for how in (FUSED, UNFUSED)])
    # Dynamo would add nothing here but half of the time.
    inputs = [x for program in programs for x in program.arguments(DEVICE)]
    compiled, seen = backend(WithoutNumbers(fn), inputs), []
    for backend.chosen in range(2):
        seen.append(observe(lambda _s, _n, *inputs: compiled(*inputs), programs, Call()))
    yield f"unfused on {plan.reference}", seen[1], observe(fn, programs, Call()), False
    yield f"fused against unfused on {plan.reference}", *seen, True


def tracing_alone(programs, plan):
    """Each call is traced anew, so that only what no backend can mend is excused."""
    fn = together(programs)
    for call in dict.fromkeys(plan.twin + plan.calls):
        torch.compiler.reset()
        compiled = torch.compile(fn, backend=TRACING_ALONE, dynamic=plan.is_dynamic or None)
        yield "tracing", observe(compiled, programs, call), observe(fn, programs, call), False


def differences(programs, plan, ways=(as_users_do, fused_and_unfused)):
    """What is wrong, by place."""
    found = {}
    try:
        for way in ways:
            for label, ours, theirs, is_same_engine in way(programs, plan):
                for place, program in enumerate(programs):
                    if wrong := difference(program, ours[place], theirs[place], is_same_engine):
                        found.setdefault(place, f"{label}: {wrong}")
    except Exception as error:
        error = getattr(error, "inner_exception", error)  # Dynamo's has a long preamble.
        return dict.fromkeys(range(len(programs)), f"{type(error).__name__}: {error}")
    return found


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
    """A program is written on the CPU, and a GPU lacks some operators for some types."""
    try:
        observe(together([program]), [program], Call())
    except (NotImplementedError, RuntimeError):
        return False
    return True


def check_group(group, shrinks=True):
    """How many of its programs pass, and reports of those that tracing and we get wrong."""
    warnings.simplefilter("ignore")
    plan, first = plan_for(group), group * PROGRAMS_PER_GRAPH
    programs = [plan.family(seed).write() for seed in range(first, first + PROGRAMS_PER_GRAPH)]
    programs = list(filter(runs_eagerly, programs))
    # Dynamo takes for ever to simplify the sizes of several symbolic chains in one graph.
    is_apart = plan.is_dynamic and issubclass(plan.family, Chain)
    in_company = {} if is_apart else differences(programs, plan)
    suspects = range(len(programs)) if is_apart else in_company

    def excuse(some, why):
        """Nothing excuses a wrong value or an error where users would meet it."""
        if ": layouts [" not in why and not why.startswith("unfused"):
            return None
        return min(differences(some, plan, [tracing_alone]).values(), default=None)

    def fails(program):
        observe(together([program]), [program], Call())
        wrong = differences([program], plan)
        return wrong[0] if wrong and not excuse([program], wrong[0]) else None

    def report(program, why):
        title = f"{plan.family.__name__} {program.seed}"
        return f"{title}: {why[:600]}\n{program.inputs}\n{program.source()}"

    alone = {place: differences([programs[place]], plan).get(0) for place in suspects}
    excused, reports = [], []
    if in_company and not any(alone.values()) and not excuse(programs, min(in_company.values())):
        reports.append(f"group {group}, but none alone: {min(in_company.values())[:600]}\n")
    for program, why in ((programs[place], why) for place, why in alone.items() if why):
        if excuse([program], why):
            excused.append(report(program, why))
        else:
            small = shrink(program, fails) if shrinks else program
            reports.append(report(small, why if small is program else fails(small) or why))
    return len(programs) - len(excused) - len(reports), excused, reports


def check_in_time(group, shrinks):
    faulthandler.dump_traceback_later(MOST_SECONDS_FOR_A_GROUP, exit=True)
    return check_group(group, shrinks)


class Tally:
    """Deals out groups to threads, each of which has a process to check them."""

    def __init__(self, options):
        self.options, self.lock = options, threading.Lock()
        self.groups = itertools.count(options.seed // PROGRAMS_PER_GRAPH)
        self.passed = self.failed = self.skipped = 0

    def work(self):
        while self.passed + self.failed < self.options.programs:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                for group in islice(self.groups, GROUPS_PER_PROCESS):
                    try:
                        self.add(
                            *process.submit(check_in_time, group, self.options.shrinks).result()
                        )
                    except BrokenProcessPool:
                        self.add(0, [], [f"group {group} crashed, or did not end\n"])
                        break
                    if self.passed + self.failed >= self.options.programs:
                        break

    def add(self, passed, excused, reports):
        with self.lock:
            self.passed += passed
            self.skipped += len(excused)
            self.failed += len(reports)
            shown = [f"skipped: {each}" for each in excused if self.options.show_skipped]
            print(*reports, *shown, sep="\n", end="", flush=True)
            print(f"{self.passed + self.failed} checked", end="\r", file=sys.stderr, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=1000, help="how many must be checked")
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--no-shrinking", dest="shrinks", action="store_false")
    parser.add_argument("--show-skipped", action="store_true", help="what tracing gets wrong")
    options = parser.parse_args()
    tally = Tally(options)
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as threads:
        os.environ.update(OMP_NUM_THREADS="1", FUSEWIRE_CACHE_DIR=cache)
        for thread in [threads.submit(tally.work) for _ in range(options.jobs)]:
            thread.result()
    print(f"{tally.passed} passed, {tally.failed} failed, {tally.skipped} skipped")
    return 1 if tally.failed else 0


if __name__ == "__main__":
    sys.exit(main())
