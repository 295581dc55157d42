"""Classifies the differences between two records."""

import difflib
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from kernel_records import Plan, Record

Kernel = dict[str, Any]

TOKEN = re.compile(
    r'(?P<comment>//[^\n]*|/\*.*?\*/)|(?P<name>[A-Za-z_]\w*)|"(?:\\.|[^"\\])*"|\.?\d[\w.]*'
    r"|\+\+|--|&&|\|\||\S",
    re.DOTALL,
)
# Another word in the place of one of these is never a rename.
KEYWORDS = re.compile(
    "auto|bool|break|char|const|constexpr|continue|double|else|false|float|for|if|int|long|return"
    r"|short|signed|static|true|unsigned|void|volatile|while|u?int\d+_t|[xyz]|threadIdx|blockIdx"
)
ESTIMATES = ("estimated_seconds", "bytes")


class Difference(IntEnum):
    """From the mildest to the gravest."""

    EQUAL = 0
    NAMES = 1
    ESTIMATES = 2
    PLAN = 3
    TILING = 4
    CODE = 5
    LAUNCHES = 6


class Change(NamedTuple):
    """A kernel, or a plan without its kernels' code. A side that lacks it is empty."""

    difference: Difference
    title: str
    before: dict[str, Any]
    after: dict[str, Any]


@dataclass
class Comparison:
    programs: dict[str, Difference] = field(default_factory=dict)  # By program and target.
    kernels: Counter[Difference] = field(default_factory=Counter)
    renames: Counter[tuple[str, str]] = field(default_factory=Counter)
    changes: list[Change] = field(default_factory=list)
    only_before: list[str] = field(default_factory=list)
    only_after: list[str] = field(default_factory=list)

    @property
    def is_harmless(self) -> bool:
        return all(each <= Difference.ESTIMATES for each in self.programs.values())


def renumbered(code: str) -> tuple[tuple[str | int, ...], list[str]]:
    """The code's tokens with a number for each identifier, and the identifiers in that order."""
    numbers: dict[str, int] = {}
    tokens = tuple(
        numbers.setdefault(match[0], len(numbers))
        if match["name"] and not KEYWORDS.fullmatch(match[0])
        else match[0]
        for match in TOKEN.finditer(code)
        if not match["comment"]
    )
    return tokens, list(numbers)


def difference_of_kernels(before: Kernel, after: Kernel) -> Difference:
    if before == after:
        return Difference.EQUAL
    if not before or not after or before["launches"] != after["launches"]:
        return Difference.LAUNCHES
    if renumbered(before["code"])[0] != renumbered(after["code"])[0]:
        return Difference.CODE
    if before["tiling"] != after["tiling"]:
        return Difference.TILING
    is_repriced = any(before[key] != after[key] for key in ESTIMATES)
    return Difference.ESTIMATES if is_repriced else Difference.NAMES


def paired(before: list[Kernel], after: list[Kernel]) -> Iterator[tuple[Kernel, Kernel]]:
    """Pairs kernels by position, or by their code where one side has more of them."""
    if len(before) == len(after):
        yield from zip(before, after, strict=True)
        return
    old, new = ([renumbered(kernel["code"])[0] for kernel in side] for side in (before, after))
    for _, a, a_end, b, b_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        yield from itertools.zip_longest(before[a:a_end], after[b:b_end], fillvalue={})


def without(value: Any, keys: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        return {key: without(item, keys) for key, item in value.items() if key not in keys}
    return [without(item, keys) for item in value] if isinstance(value, list) else value


def difference_of_plans(before: Plan, after: Plan) -> Difference:
    """What differs outside the kernels."""
    if any(before.get(key) != after.get(key) for key in ("kind", "order", "error")):
        return Difference.LAUNCHES
    for ignored, difference in ((ESTIMATES, Difference.PLAN), ((), Difference.ESTIMATES)):
        if without(before, ("kernels", *ignored)) != without(after, ("kernels", *ignored)):
            return difference
    return Difference.EQUAL


def changes_in(title: str, before: Plan, after: Plan, found: Comparison) -> Iterator[Change]:
    outlines = (without(plan, ("code",)) for plan in (before, after))
    yield Change(difference_of_plans(before, after), title, *outlines)
    for old, new in paired(before.get("kernels", []), after.get("kernels", [])):
        difference = difference_of_kernels(old, new)
        found.kernels[difference] += 1
        if difference != Difference.EQUAL and difference <= Difference.TILING:
            names = zip(renumbered(old["code"])[1], renumbered(new["code"])[1], strict=True)
            found.renames.update((a, b) for a, b in names if a != b and old["name"] not in a)
        yield Change(difference, f"{title}, {(old or new)['name']}", old, new)


def compare(before: Record, after: Record) -> Comparison:
    old, new = (
        {f"{name} on {target}": plans for name in side for target, plans in side[name].items()}
        for side in (before, after)
    )
    found = Comparison()
    found.only_before = sorted(old.keys() - new.keys())
    found.only_after = sorted(new.keys() - old.keys())
    for name in sorted(old.keys() & new.keys()):
        pairs: Iterator[tuple[Plan, Plan]] = itertools.zip_longest(
            old[name], new[name], fillvalue={}
        )
        changes = [
            change
            for index, (a, b) in enumerate(pairs)
            for change in changes_in(f"{name}, graph {index} ({(a or b)['kind']})", a, b, found)
            if change.difference != Difference.EQUAL
        ]
        found.programs[name] = max((c.difference for c in changes), default=Difference.EQUAL)
        found.changes += changes
    return found
