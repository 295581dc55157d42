"""What Dynamo knows of the frame that it is compiling."""

import re
from traceback import FrameSummary
from types import CodeType
from typing import Any

from torch.fx import GraphModule

from fusewire._torch.names import Feature

FRAMES = Feature(
    "the report of graph breaks and recompilations",
    translator="torch._dynamo.symbolic_convert:tls",
    failures="torch._dynamo.utils:guard_failures",
)
RESUMED = re.compile(r"torch_dynamo_resume_in_(.*)_at_\d+")


def current_code() -> CodeType | None:
    translator = getattr(FRAMES.translator, "current_tx", None) if FRAMES else None
    return getattr(translator, "f_code", None)


def function_name(code: CodeType) -> str:
    """Dynamo renames the rest of a function after a graph break."""
    return resumed[1] if (resumed := RESUMED.fullmatch(code.co_name)) else code.co_name


def graph_break_after(module: GraphModule) -> tuple[str, list[FrameSummary]] | None:
    """Its reason, and the user's stack."""
    end: Any = getattr(module, "compile_subgraph_reason", None)
    return (end.reason, end.user_stack) if getattr(end, "graph_break", False) else None


def failed_guard(code: CodeType) -> str | None:
    """Why none of the graphs that this code has already could serve."""
    failures = FRAMES.failures.get(code)
    return str(failures[-1]) if failures else None
