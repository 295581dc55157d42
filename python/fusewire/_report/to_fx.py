"""A scheduled program as an FX module, whose calls run the very kernels that were compiled."""

import operator
import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import torch
from torch import fx

from fusewire import _core, _torch


class Kind(IntEnum):
    """The kinds of call in the FX module. They mirror Routine::Kind in the executor."""

    INPUTS = 0
    LAUNCH = 1
    ARGUMENTS = 2
    RESULTS = 3
    OUTPUTS = 4


def function_of(program: _core.BoundProgram, routine: _core.Routine) -> Callable[..., Any]:
    """If the program has symbolic sizes, they are its last result and, by name, an argument."""

    def run(*given: Any, sizes: Sequence[int] = ()) -> tuple[Any, ...]:
        with torch.no_grad(), _torch.without_autocast():
            symbols, results = program.run(routine, list(sizes), list(given))
        return (*results, symbols) if program.has_symbols() else tuple(results)

    run.__name__ = run.__qualname__ = re.sub(r"\W", "_", routine.name, flags=re.ASCII)
    return run


class Translator:
    def __init__(self, program: _core.BoundProgram) -> None:
        self._program = program
        self._graph = fx.Graph()
        self._root = torch.nn.Module()
        self._sizes: dict[str, fx.Node] = {}

    def _items(self, call: fx.Node, count: int) -> list[fx.Node]:
        return [self._graph.call_function(operator.getitem, (call, i)) for i in range(count)]

    def _call(
        self, routine: _core.Routine, arguments: Sequence[fx.Node], count: int
    ) -> list[fx.Node]:
        function = function_of(self._program, routine)
        call = self._graph.call_function(function, tuple(arguments), dict(self._sizes))
        if self._program.has_symbols():
            self._sizes["sizes"] = self._graph.call_function(operator.getitem, (call, -1))
        return self._items(call, count)

    def _branch(self, routine: _core.Routine, taken: Sequence[fx.Node]) -> list[fx.Node]:
        yes, no = map(self._program.body, routine.bodies)
        predicate, operands = self._call(routine, taken, 2)
        bodies = []
        for body in (yes, no):
            name = f"branch_{len(list(self._root.children()))}"
            self._root.add_module(name, Translator(body).module(range(body.outputs())))
            bodies.append(self._graph.get_attr(name))
        arguments: Any = predicate, *bodies, tuple(self._items(operands, yes.inputs()))
        return self._items(self._graph.call_function(_torch.cond, arguments), yes.outputs())

    def module(self, output_places: Sequence[int]) -> fx.GraphModule:
        buffers: dict[int, fx.Node] = {}
        # What goes from one routine to the next without being a buffer.
        values = [self._graph.placeholder(f"input_{i}") for i in range(self._program.inputs())]
        for routine in self._program.routines():
            taken = [buffers[buffer] for buffer in routine.takes]
            if routine.kind == Kind.ARGUMENTS:
                values = self._branch(routine, taken)
            elif routine.kind == Kind.OUTPUTS:
                values = self._call(routine, taken, self._program.outputs())
            else:
                given = taken if routine.kind == Kind.LAUNCH else values
                results = self._call(routine, given, len(routine.gives))
                buffers.update(zip(routine.gives, results, strict=True))
        self._graph.output(tuple(values[index] for index in output_places))
        self._graph.eliminate_dead_code(lambda node: node.target is not operator.getitem)
        return fx.GraphModule(self._root, self._graph, "Scheduled")


def module_of(graph: _core.BoundGraph) -> fx.GraphModule:
    return Translator(_core.BoundProgram(graph)).module(graph.output_places)
