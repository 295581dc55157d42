"""Why a graph exists beside the others: its function, its graph break and its failed guard."""

import re
from typing import Any

from torch import fx

from fusewire._support.source_lines import TORCH_FOLDER, printable
from fusewire._torch import frames

PLAINER = {"generic_jump": "Python branches on the value of a tensor"}


def explanation_of(reason: str) -> str:
    """Dynamo's reasons go on with hints and links."""
    if plainer := PLAINER.get(reason.partition(" ")[0]):
        return plainer
    found = re.search(r"Explanation: (.*)", reason)
    return printable(found[1] if found else reason.partition("\n")[0])


def graph_break_of(module: fx.GraphModule) -> dict[str, str] | None:
    if (found := frames.graph_break_after(module)) is None:
        return None
    reason, stack = found
    own = [frame for frame in stack if not frame.filename.startswith(TORCH_FOLDER)] or stack
    source = f"{own[-1].filename}:{own[-1].lineno}: {own[-1].line}" if own else ""
    return {"reason": explanation_of(reason), "source": printable(source)}


def recompilation_of(guard: str, source: str) -> dict[str, str]:
    """A guard's text may end in a comment with the line that needs it."""
    line = guard.partition("\n")[0]
    reason = re.sub(r"^\d+/\d+: ", "", line.partition("  #")[0]).strip()
    if found := re.search(r"  # (.*?)\s+# (\S+:\d+) in ", line):
        source = f"{found[2]}: {found[1]}"
    return {"reason": printable(reason), "source": printable(source)}


def origin_of(module: fx.GraphModule, name: str | None) -> dict[str, Any]:
    """These fields of the report are the same for a forward and its backward."""
    code = frames.current_code()
    guard = code and frames.failed_guard(code)
    function = frames.function_name(code) if code else ""
    where = f"{code.co_filename}:{code.co_firstlineno}: {function}" if code else ""
    return {
        "name": printable(name or function),
        "graph_break": graph_break_of(module),
        "recompilation": recompilation_of(guard, where) if guard else None,
    }


UNKNOWN = {"name": "", "graph_break": None, "recompilation": None}
