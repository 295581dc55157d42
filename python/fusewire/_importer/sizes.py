"""Translates PyTorch's symbolic integers."""

import math
from collections.abc import Iterable

import sympy
import torch

from fusewire import _torch
from fusewire._graph import Size

# Steers costs for a size that depends on data.
GUESSED_SIZE = 4096
# Python's integers have no limit. The compiler's have 64 bits, and its proofs need one to spare.
LOWEST, HIGHEST = -(2**63), 2**63 - 1
LARGEST_PROVABLE = 2**62 - 1
LARGEST_EXTENT = 2**48
# The result of these operations is right if it fits, whatever wraps on the way.
WRAPPING = (sympy.Add, sympy.Mul, *_torch.SIZE_POWERS)


def is_plain_arithmetic(part: sympy.Expr) -> bool:
    """PyTorch cannot guard on everything, as on a power with a symbol for its exponent."""
    is_power = isinstance(part, _torch.SIZE_POWERS) and part.args[1].is_Integer
    is_plain = part.is_Atom or is_power or type(part) in _torch.SIZE_OPERATIONS
    return is_plain and all(map(is_plain_arithmetic, part.args))


class SizeTranslator:
    """An expression that cannot be computed from known symbols becomes a symbol itself."""

    def __init__(self, unguarded: list[int]) -> None:
        """The symbols that depend on data are added to `unguarded`."""
        self._unguarded = unguarded
        self._symbols: dict[sympy.Expr, Size] = {}
        self._known: set[sympy.Expr] = set()
        self._extents: set[sympy.Expr] = set()

    def learn(self, sizes: Iterable[int | torch.SymInt]) -> None:
        """Notes that the executor will read these from a tensor or a number."""
        symbolic = [(s, _torch.expression_of(s)) for s in sizes if isinstance(s, torch.SymInt)]
        for size, expression in sorted(symbolic, key=lambda pair: not pair[1].is_Symbol):
            if self._translate(size, expression, self._known) is None:
                self.make_symbol(size)

    def note_extents(self, sizes: Iterable[int | torch.SymInt]) -> None:
        """Notes sizes or strides of a tensor, which are far from overflowing."""
        self._extents.update(_torch.expression_of(s) for s in sizes if isinstance(s, torch.SymInt))

    def make_symbol(self, size: torch.SymInt) -> None:
        self._symbol(size, _torch.expression_of(size))
        self._known.add(_torch.expression_of(size))

    def is_known(self, size: torch.SymInt) -> bool:
        return self._translate(size, _torch.expression_of(size), self._known) is not None

    def is_small(self, size: torch.SymInt) -> bool:
        return self._magnitude(size, _torch.expression_of(size)) <= LARGEST_PROVABLE

    def may_fit(self, size: torch.SymInt) -> bool:
        """False if a guard says that it passes 64 bits."""
        return self._fits(size, _torch.expression_of(size)) is not False

    def is_exact(self, size: torch.SymInt) -> bool:
        """True if 64-bit arithmetic gives Python's result, provided that that fits."""

        def is_exact(part: sympy.Expr) -> bool:
            if part.is_Number:
                return bool(abs(part) <= LARGEST_PROVABLE)
            if part.is_Symbol or part in self._known:
                return part.is_Symbol or bool(self._fits(size, part))
            return all(map(is_exact, part.args)) and (
                isinstance(part, WRAPPING)
                or all(each.is_Symbol or self._fits(size, each) for each in part.args)
            )

        expression = _torch.expression_of(size)
        return expression.is_Number or is_exact(expression)

    def _fits(self, size: torch.SymInt, part: sympy.Expr) -> bool | None:
        """Whether `part` fits, by proof or by a guard. None if only the run can tell."""
        if self._magnitude(size, part) <= LARGEST_PROVABLE:
            return True
        hint = _torch.hint_of(size, part)
        if hint is not None and is_plain_arithmetic(part):
            return _torch.guard_range(size, part, LOWEST, HIGHEST)
        return None if hint is None or LOWEST <= hint <= HIGHEST else False

    def _magnitude(self, size: torch.SymInt, part: sympy.Expr) -> float:
        if part.is_Integer:
            return abs(int(part))
        if part in self._extents:
            return LARGEST_EXTENT
        if type(part) in _torch.SIZE_OPERATIONS:
            operands = [min(self._magnitude(size, operand), 2.0**64) for operand in part.args]
            return (sum if part.is_Add else math.prod if part.is_Mul else max)(operands)  # type: ignore[operator]
        if isinstance(part, _torch.SIZE_POWERS):
            return math.inf
        low, high = _torch.bounds_of(size, part)
        if low is not None and high is not None:
            return max(abs(low), abs(high))
        # What is left is a symbol, or a rounded float such as a scaled size.
        hint = None if part.is_Symbol else _torch.hint_of(size, part)
        return math.inf if hint is None or abs(hint) > LARGEST_EXTENT else LARGEST_EXTENT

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
