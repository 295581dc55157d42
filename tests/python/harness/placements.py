"""Ways in which two arguments share memory, and a check of a function under each."""

import torch
from torch.testing import assert_close


def update(state, window):
    state.add_(1)
    return window.cumsum(0) + state


# Each makes two arguments of one buffer of 64 elements.
PLACEMENTS = {
    "apart": lambda b: (b[:12].clone(), b[20:32].clone()),
    "side by side": lambda b: (b[:12], b[12:24]),
    "overlapping": lambda b: (b[:12], b[4:16]),
    "further": lambda b: (b[8:20], b[3:15]),
    "equal": lambda b: (b[:12], b[:12]),
    "in a shorter base": lambda b: (lambda short: (short[:12], short[4:16]))(b[:20].clone()),
}


def agrees(compiled, fn, place, device="cpu"):
    seen = []
    for each in (compiled, fn):
        buffer = torch.arange(64.0, device=device)
        args = place(buffer)
        seen.append((each(*args), args, buffer))
    assert_close(*seen)
