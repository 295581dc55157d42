"""Random matmuls whose results are reduced and gathered from."""

import random

import torch
import torch.nn.functional as F

from harness.checking import check, ints


def picked(logits, targets):
    return logits.gather(-1, targets[..., None])[..., 0]


def shifted_loss(logits, targets):
    rows = logits[..., :-1, :].flatten(0, -2).float()
    return F.cross_entropy(rows, targets[..., 1:].flatten(), reduction="sum")


def picked_in_columns(logits, targets):
    rows = (targets[..., :1, None] % logits.shape[-2]).expand(*logits[..., :1, :].shape)
    return logits.amax(-1), logits.gather(-2, rows)


USES = [
    lambda z, y: F.cross_entropy(
        z.flatten(0, -2).float(), y.flatten(), ignore_index=5, reduction="none"
    ),
    shifted_loss,
    lambda z, y: z.float().logsumexp(-1) - picked(z, y),
    lambda z, y: (z.amax(-2), picked(z, y)),
    picked_in_columns,
    lambda z, y: (z.float() / 2).topk(4).values,
    lambda z, y: (z[..., 3:].amin(-1), z[..., y.flatten()[:3]]),
    lambda z, y: (z.argmax(-1), picked(z, y), picked(z, y // 2)),
    lambda z, y: (z[..., :200].amax(-1) + z[..., 100:].amin(-1), picked(z, y)),
    lambda z, y: (z[..., ::2].amax(-1), z.flatten()[y.flatten() * z.shape[-2]], z[..., -1]),
    lambda z, y: (z[..., :128].amax(-1), torch.where(y > 9, picked(z, y), 0)),
]
# Each keeps the sums exact, so that the order of terms does not show.
PROLOGUES = [
    lambda x: x,
    lambda x: x - x.amax(-1, keepdim=True),
    lambda x: torch.where(x.sum(-1, keepdim=True, dtype=torch.float32) > 0, x, x.flip(-1)),
]


def check_seed(seed, engine):
    """Tells whether the result was never stored."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    torch.compiler.reset()
    dtype = draw.choice([torch.bfloat16, torch.float16])
    batch, rows = draw.choice([(), (), (2,), (3,)]), draw.choice([2, 9, 33, 70])
    columns, depth = draw.choice([257, 512, 1001, 4500]), draw.choice([16, 40, 264])
    use, prologue = draw.choice(USES), draw.choice(PROLOGUES)
    has_bias, updates = draw.random() < 0.3, draw.random() < 0.2

    def fn(x, w, targets):
        logits = prologue(x) @ w.mT
        if updates:
            x.mul_(2)
        return use(logits + w[..., None, :, 0] if has_bias else logits, targets)

    x = ints(-4, 5, *batch, rows, depth).to(dtype) / 4
    w = ints(-4, 5, *draw.choice([(), batch]), columns, depth).to(dtype) / 4
    w = w.mT.contiguous().mT if draw.random() < 0.3 else w
    targets = ints(0, columns, *batch, rows)
    outcome = check(engine, fn, x, w, targets, options={"generate_products": True})
    return outcome.graphs[0]["peak_bytes"] < targets.numel() * columns * dtype.itemsize
