"""Folders of the checkout."""

from pathlib import Path

ROOT = Path(__file__).parents[3]
# A script that runs in this folder can import the harness.
TESTS = ROOT / "tests" / "python"
