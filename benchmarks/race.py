"""Measures workloads under several torch.compile backends.

    python race.py suites/zoo.py suites/attention.py --backends inductor,fusewire --json rows.jsonl

Each workload gets a process, and the processes compile side by side. To be timed, one pauses the
others, and its backends then take turns. With --first-calls, one new process at a time makes a
first call with empty caches, and a second with filled ones.

A backend is `eager`, `trace` (tracing with no code generation), or a registered name with an
optional `:mode` or `:option=value`. Exits 1 if anything failed; compare.py judges the errors.
"""

import argparse
import json
import math
import os
import signal
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import backends
import first_calls
import steady_state
from steps import Row
from workers import Pool
from workload import Entry, choose

SHOWN = "ms,gpu_ms,first_s,warm_s,saved_s,own_s,error"
# A turn on the machine may take this long, and a second more for each round and profile.
LONGEST_TURN = 30
ONLY_FOR_STEPS = ("jobs", "batch", "rounds", "profiles", "peers")


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not (value := kind(text)) > 0:
            raise argparse.ArgumentTypeError(f"{text} is not above 0")
        return value

    number.__name__ = kind.__name__  # argparse names it in its own error.
    return number


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, count, seconds = parser.add_argument, positive(int), positive(float)
    add("suites", nargs="+", help="Python files that list WORKLOADS")
    add("--backends", type=lambda text: text.split(","), default="eager,inductor,fusewire")
    add("--peers", action="store_true", help="also each workload's own peers on a GPU")
    add("--device", choices=["cuda", "cpu"], help="by default cuda, if there is a GPU")
    add("--only", help="workload names, comma-separated")
    add("--dynamic", action="store_true", help="compile with symbolic sizes")
    add("--first-calls", action="store_true", help="time first calls, and not warmed-up steps")
    add("--saved", action="store_true", help="with --first-calls, also that of a saved function")
    add("--own-limit", type=seconds, help="fail if our stages take longer in a first call")
    cores = len(os.sched_getaffinity(0))
    add("--jobs", type=count, default=max(1, cores - 1), help="processes at one time")
    add("--batch", type=count, default=1, help="workloads a process; above 1 a GPU's ms suffers")
    add("--rounds", type=count, default=5, help="turns of each backend for ms")
    add("--profiles", type=count, default=1, help="turns of each backend for gpu_ms")
    add("--patience", type=seconds, default=600, help="seconds for each process")
    add("--seconds", type=seconds, default=math.inf, help="seconds for all")
    add("--show", default=SHOWN, help="fields to print, comma-separated, or all")
    add("--json", help="append every row to this file")
    return parser


def prepare(args: argparse.Namespace, parser: argparse.ArgumentParser) -> list[Entry]:
    """Checks the request before anything is compiled. A ValueError says what is wrong."""
    # The usual check for a GPU starts CUDA, after which a forked worker could not use it.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    if args.first_calls:
        for flag in ONLY_FOR_STEPS:
            if getattr(args, flag) != parser.get_default(flag):
                raise ValueError(f"--{flag} has no meaning with --first-calls")
        args.jobs = 1
    elif args.own_limit or args.saved:
        raise ValueError(f"{'--saved' if args.saved else '--own-limit'} needs --first-calls")
    else:  # The workers fill the cores already.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    args.device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if args.device == "cuda" and not torch.cuda.is_available():
        raise ValueError("--device cuda needs a GPU, and PyTorch finds none")
    args.peers &= args.device == "cuda"
    backends.check(args.backends)
    entries = choose(args.suites, args.only)
    if args.json:
        try:
            open(args.json, "a").close()
        except OSError as error:
            raise ValueError(f"cannot write to {args.json}: {error.strerror}") from None
    return entries


def as_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + " ".join(f"{key}={as_text(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_text, value)) + "]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def show(name: str, backend: str, row: Row, fields: str) -> None:
    wanted = (
        list(row) if fields == "all" else dict.fromkeys([*fields.split(","), "failed", "skipped"])
    )
    figures = (f"{field}={as_text(row[field])}" for field in wanted if field in row)
    print(f"{name:26} {backend:10}", *figures, flush=True)


def main() -> int:
    parser = make_parser()
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    try:
        entries = prepare(args, parser)
    except ValueError as error:
        parser.error(str(error))
    # The pool ends its workers on the way out, which the default handler would skip.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    measure = first_calls.measure if args.first_calls else steady_state.measure
    run, failed = uuid.uuid4().hex, False
    with tempfile.TemporaryDirectory() as folder:
        longest_turn = LONGEST_TURN + args.rounds + args.profiles
        pool = Pool(Path(folder), args.jobs, args.patience, deadline, longest_turn)
        for entry, backend, row in measure(entries, args, pool):
            if args.own_limit and row.get("own_s", 0) > args.own_limit:
                row["failed"] = f"our own stages took over {args.own_limit:g} s"
            failed |= "failed" in row
            show(entry.name, backend, row, args.show)
            if args.json:
                suite = {"suite": Path(entry.suite).stem, "suite_size": entry.suite_size}
                row = {"workload": entry.name, "backend": backend} | row | {"run": run} | suite
                with open(args.json, "a") as out:
                    print(json.dumps(row), file=out)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
