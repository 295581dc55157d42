"""The parts of tools/kernel_diff.py."""

from pathlib import Path
from typing import Any, TypeAlias

ROOT = Path(__file__).resolve().parents[2]

# What the compiler made of one graph: see `describe` in recording.py.
Plan: TypeAlias = dict[str, Any]
# The plans of each program's graphs, by the program's name and then by the target's.
Record: TypeAlias = dict[str, dict[str, list[Plan]]]
