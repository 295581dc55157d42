"""Prints how generated kernels and plans differ between two commits. It needs no GPU.

    python tools/kernel_diff.py BASE [OTHER]           OTHER defaults to the installed package
    python tools/kernel_diff.py record FILE            records the package that Python imports
    python tools/kernel_diff.py compare A.json B.json

The exit status is 1 if more than names or estimates differ, and 2 after an error.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from kernel_records import ROOT, Record, checkouts, comparison, summary

# The programs come from the tests and the benchmarks of this checkout.
sys.path += [str(ROOT / "tests" / "python"), str(ROOT / "benchmarks")]


def record(file: Path, only: str, graphs: Path | None, jobs: int) -> None:
    from kernel_records import recording  # It imports PyTorch, which `compare` does not need.

    made = recording.record(only, graphs, jobs)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(made))


def load(file: Path, only: str) -> Record:
    return {
        name: runs for name, runs in json.loads(file.read_text()).items() if re.search(only, name)
    }


def compare(before: Path, after: Path, only: str, diffs: int) -> int:
    found = comparison.compare(load(before, only), load(after, only))
    if not found.programs:
        raise ValueError("the two records have no program in common")
    print("\n".join(summary.lines(found, diffs)))
    return int(not found.is_harmless)


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="+", metavar="WORD", help="one of the three forms above")
    parser.add_argument("--only", default="", help="a regular expression for programs' names")
    parser.add_argument("--graphs", type=Path, help="a folder that keeps the imported graphs")
    parser.add_argument("--diffs", type=int, default=10, help="the most unified diffs to print")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_intermixed_args(words)
    if len(args.words) not in {"record": (2,), "compare": (3,)}.get(args.words[0], (1, 2)):
        parser.error("give BASE [OTHER], record FILE, or compare A.json B.json")
    return args


def run(args: argparse.Namespace) -> int:
    first, *rest = args.words
    if first == "record":
        record(Path(rest[0]), args.only, args.graphs, args.jobs)
        return 0
    if first == "compare":
        return compare(Path(rest[0]), Path(rest[1]), args.only, args.diffs)
    files = [checkouts.record_of(revision, args.only, args.jobs) for revision in args.words]
    if not rest:
        files.append(checkouts.FOLDER / "working-tree.json")
        record(files[1], args.only, args.graphs, args.jobs)
    return compare(files[0], files[1], args.only, args.diffs)


def main() -> int:
    try:
        return run(parse(sys.argv[1:]))
    except (OSError, ValueError, re.error, subprocess.CalledProcessError) as error:
        print(f"kernel_diff: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
