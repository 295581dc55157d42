"""Finds the user's line and module for a traced node."""

import ast
import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

MODULE_STACKS = ("nn_module_stack", "fwd_nn_module_stack")
FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n(?!  File ")(.*)')
# Dynamo spells a path as the expression that reaches the module from a variable.
STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
STEP = re.compile(rf"^(?:getattr\()*[LG]\[({STRING})\]|\._modules\[({STRING})\]|, ({STRING})\)")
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


@functools.lru_cache(maxsize=4096)
def readable_path(expression: str) -> str:
    path = STEP.sub(lambda step: "." + ast.literal_eval(step[step.lastindex or 0]), expression)
    return printable(path.removeprefix(".").removeprefix("self."))


def innermost_module(meta: Mapping[str, Any]) -> str:
    """The expression for it. A node of a backward has that of its forward."""
    stack = next(filter(None, map(meta.get, MODULE_STACKS)), None)
    return next(reversed(stack.values()))[0] if stack else ""


def module_path(meta: Mapping[str, Any]) -> str:
    """The innermost module, as "blocks.0.up"."""
    return readable_path(innermost_module(meta))
