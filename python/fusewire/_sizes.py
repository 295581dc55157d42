"""Translates PyTorch's symbolic integers."""

from collections.abc import Iterable

import sympy
import torch

from fusewire import _torch
from fusewire._graph import Size

# Steers costs for a size that depends on data.
GUESSED_SIZE = 4096


class SizeTranslator:
    """An expression that cannot be computed from known symbols becomes a symbol itself."""

    def __init__(self, unguarded: list[int]) -> None:
        """The symbols that depend on data are added to `unguarded`."""
        self._unguarded = unguarded
        self._symbols: dict[sympy.Expr, Size] = {}
        self._known: set[sympy.Expr] = set()

    def learn(self, sizes: Iterable[int | torch.SymInt]) -> None:
        """Notes that the executor will read these from a tensor or a number."""
        symbolic = [(s, _torch.expression_of(s)) for s in sizes if isinstance(s, torch.SymInt)]
        for size, expression in sorted(symbolic, key=lambda pair: not pair[1].is_Symbol):
            if self._translate(size, expression, self._known) is None:
                self._symbol(size, expression)
                self._known.add(expression)

    def is_known(self, size: torch.SymInt) -> bool:
        return self._translate(size, _torch.expression_of(size), self._known) is not None

    def __call__(self, size: int | torch.SymInt) -> Size:
        if not isinstance(size, torch.SymInt):
            return size
        expression = _torch.expression_of(size)
        translated = self._translate(size, expression, None)
        return self._symbol(size, expression) if translated is None else translated

    def _symbol(self, size: torch.SymInt, part: sympy.Expr) -> Size:
        if part not in self._symbols:
            low, high = _torch.bounds_of(size, part)
            hint = _torch.hint_of(size, part)
            if hint is None:
                self._unguarded.append(len(self._symbols))
                hint = GUESSED_SIZE if high is None else min(GUESSED_SIZE, high)
                hint = hint if low is None else max(hint, low)
            self._symbols[part] = ("symbol", len(self._symbols), low, high, hint)
        return self._symbols[part]

    def _translate(
        self, size: torch.SymInt, part: sympy.Expr, allowed: set[sympy.Expr] | None
    ) -> Size | None:
        if part.is_Integer:
            return int(part)
        if part in self._known or (allowed is None and part.is_Symbol and part.is_integer):
            return self._symbol(size, part)
        operation, operands = _torch.SIZE_OPERATIONS.get(type(part)), part.args
        if isinstance(part, _torch.SIZE_POWERS) and operands[1].is_Integer and operands[1] > 0:
            operation, operands = "*", (operands[0],) * int(operands[1])
        if operation is None:
            return None
        translated = [self._translate(size, operand, allowed) for operand in operands]
        return None if None in translated else (operation, *translated)
