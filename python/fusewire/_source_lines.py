"""Finds the user's line in a traced stack."""

import functools
import re
from pathlib import Path

import torch

FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n(?!  File ")(.*)')
TORCH_FOLDER = str(Path(torch.__file__).parent) + "/"


def printable(text: str) -> str:
    """File names may hold bytes that are not text."""
    return text.encode(errors="backslashreplace").decode()


@functools.lru_cache(maxsize=4096)
def source_line(stack_trace: str) -> str:
    """The innermost frame outside PyTorch, as "file:line: code"."""
    frames = FRAME.findall(stack_trace)
    outside = [frame for frame in frames if not frame[0].startswith(TORCH_FOLDER)] or frames
    if not outside:
        return ""
    file, line, code = outside[-1]
    return printable(f"{file}:{line}: {code.strip()}")
