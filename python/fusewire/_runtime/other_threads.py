"""Keeps a capture of a CUDA graph and the user's other threads out of each other's way.

CUDA fails a thread that waits for the whole device while another captures, and emptying PyTorch's
cache then can abort the process.
"""

import functools
import inspect
import sys
import threading
import traceback
from types import CodeType
from typing import Any

import torch

DEVICE_WIDE_CALLS = [
    inspect.unwrap(getattr(module, name)).__code__
    for module in (torch.cuda, torch.accelerator)
    for name in ("synchronize", "empty_cache")
]
# Threads whose loop is in one of these modules never make such a call.
HARMLESS_MODULES = ("tqdm._monitor", "multiprocessing.queues", "torch.utils.data._utils.pin_memory")
# PEP 669 leaves these to any tool.
FREE_TOOL_IDS = (4, 3)

# The thread that captures holds this lock.
capturing = threading.RLock()


def wait_for_capture(_code: CodeType, _offset: int) -> None:
    with capturing:
        pass


@functools.cache
def can_hold_back() -> bool:
    """From Python 3.12 on, the interpreter itself tells us when one of those calls starts."""
    monitoring: Any = getattr(sys, "monitoring", None)
    free = [tool for tool in FREE_TOOL_IDS if monitoring and monitoring.get_tool(tool) is None]
    if not free:
        return False
    monitoring.use_tool_id(free[0], "fusewire")
    monitoring.register_callback(free[0], monitoring.events.PY_START, wait_for_capture)
    for code in DEVICE_WIDE_CALLS:
        monitoring.set_local_events(free[0], code, monitoring.events.PY_START)
    return True


def could_disturb() -> bool:
    """True if another thread could break a capture. The caller holds `capturing`."""
    is_held_back = can_hold_back()
    tops = sys._current_frames()
    # A frame that holds itself would keep its callers' tensors until the next garbage collection.
    del tops[threading.get_ident()]
    for top in tops.values():
        if top.f_code is wait_for_capture.__code__:
            continue
        frames = [frame for frame, _ in traceback.walk_stack(top)]
        if is_held_back:
            is_harmless = not any(frame.f_code in DEVICE_WIDE_CALLS for frame in frames)
        else:
            is_harmless = top.f_code.co_name == "_engine_run_backward" or any(
                frame.f_globals.get("__name__") in HARMLESS_MODULES for frame in frames
            )
        if not is_harmless:
            return True
    return False
