"""A comparison as lines for a terminal."""

import difflib
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from kernel_records.comparison import Change, Comparison, Difference

MOST_LISTED = 40


def text_of(entry: dict[str, Any]) -> Iterator[str]:
    for key, value in entry.items():
        if key == "code":
            yield from value.splitlines()
        elif isinstance(value, list):
            yield from (f"{key}: {json.dumps(item)}" for item in value)
        else:
            yield f"{key}: {value}"


def diff_of(change: Change) -> Iterator[str]:
    before, after = list(text_of(change.before)), list(text_of(change.after))
    kind = change.difference.name.lower()
    return difflib.unified_diff(before, after, change.title, f"differs in {kind}", lineterm="")


def listed(title: str, items: list[str]) -> Iterator[str]:
    if items:
        yield f"\n{title}:"
        yield from (f"  {item}" for item in items[:MOST_LISTED])
    if len(items) > MOST_LISTED:
        yield f"  and {len(items) - MOST_LISTED} more"


def lines(found: Comparison, most_diffs: int) -> Iterator[str]:
    programs = Counter(found.programs.values())
    yield f"{'difference':12}{'programs':>9}{'kernels':>9}"
    for each in Difference:
        yield f"{each.name.lower():12}{programs[each]:9}{found.kernels[each]:9}"
    yield from listed("Only in the first record", found.only_before)
    yield from listed("Only in the second record", found.only_after)
    renames = [f"{old} -> {new} ({count})" for (old, new), count in found.renames.most_common()]
    yield from listed("Renamed identifiers, with the number of kernels", renames)
    gravest = sorted(found.programs.items(), key=lambda item: -item[1])
    grave = [
        f"{name}: {kind.name.lower()}" for name, kind in gravest if kind > Difference.ESTIMATES
    ]
    yield from listed("Programs that differ in more than names and estimates", grave)
    changes = sorted(found.changes, key=lambda change: -change.difference)
    for change in changes[:most_diffs]:
        yield ""
        yield from diff_of(change)
    if len(changes) > most_diffs:
        yield f"\n{len(changes) - most_diffs} more diffs are not shown: see --diffs and --only."
