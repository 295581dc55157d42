"""One line on a terminal while a long compile goes on."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

from fusewire import _core

SECONDS_OF_SILENCE = 2.0
SECONDS_BETWEEN_UPDATES = 0.25
CLEAR_LINE = "\r\x1b[K"

# What is being compiled, the innermost last. One display serves them all.
_subjects: list[str] = []


def is_terminal(stream: TextIO | None) -> bool:
    with contextlib.suppress(AttributeError, OSError, ValueError):
        return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
    return False


def display(stream: TextIO, has_ended: threading.Event) -> None:
    start = time.monotonic()
    if has_ended.wait(SECONDS_OF_SILENCE):
        return
    with contextlib.suppress(OSError, ValueError):
        while not has_ended.is_set():
            subject = "".join(_subjects[-1:])
            work = f"{subject} graph: {_core.activity()}" if subject else "tracing"
            line = f"fusewire: compiling for {time.monotonic() - start:.0f} s, {work}"
            width = os.get_terminal_size(stream.fileno()).columns or len(line) + 1
            print(CLEAR_LINE + line[: width - 1], end="", file=stream, flush=True)
            has_ended.wait(SECONDS_BETWEEN_UPDATES)
        print(CLEAR_LINE, end="", file=stream, flush=True)


@contextlib.contextmanager
def shown(kind: str = "") -> Iterator[None]:
    """`kind` is that of the graph in the compiler. It is empty while PyTorch traces."""
    with contextlib.ExitStack() as cleanup:
        if not _subjects and is_terminal(sys.stderr):
            has_ended = threading.Event()
            thread = threading.Thread(target=display, args=(sys.stderr, has_ended), daemon=True)
            thread.start()
            cleanup.callback(thread.join)
            cleanup.callback(has_ended.set)
        _subjects.append(kind)
        cleanup.callback(_subjects.remove, kind)
        yield
