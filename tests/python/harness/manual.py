"""The README and the pages of the manual, and the code in them."""

import re
import shlex

from harness.paths import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks_in(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands_in(page):
    lines = [line for block in blocks_in(page, "sh") for line in block.splitlines()]
    return [shlex.split(line, comments=True) for line in lines]
