"""Random programs around a large temporary, which is computed in chunks."""

import random

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from fuzzers import heads
from harness.checking import Outcome, check, ints


def loss(z, y, **settings):
    return F.cross_entropy(z.flatten(0, -2).float(), y.flatten(), **settings)


# These take the logits and their targets.
LOSSES = [
    *heads.USES,
    lambda z, y: loss(z, y, ignore_index=5),
    lambda z, y: loss(z, y, label_smoothing=0.125),
    lambda z, y: heads.picked((8 * torch.tanh(z.float() / 8)).log_softmax(-1), y),
    lambda z, y: F.kl_div(
        z.float().log_softmax(-1), z.detach().float().softmax(-1) ** 2, reduction="sum"
    ),
]
# These take the logits and the weights.
LAYERS = [
    lambda z, w: z.relu() @ w,
    lambda z, w: z.relu() @ w + w[..., :1, :],
    lambda z, w: (z.clamp(-1, 1) @ w, z.amin(-2), z.float().sum()),
    lambda z, w: (z.mT @ z[..., :8], z.amax()),
    lambda z, w: (z[..., :128] * z[..., 128:256].sign()) @ w[..., :128, :],
    lambda z, w: z.float().cumsum(-1).amax(-1),
    lambda z, w: (z - z.amax(-2, keepdim=True)).amin(-1),
    lambda z, w: (z > 0).sum(-2),
    lambda z, w: z.to(torch.int8),
]


def check_seed(seed, engine):
    """Tells whether any graph worked in chunks."""
    with torch._functorch.config.patch(activation_memory_budget=0.0):
        return check_program(seed, engine, is_loss=False).chunks > 1


def check_early_seed(seed, engine):
    """Tells whether the forward worked in chunks, as it does for early gradients."""
    return Outcome(check_program(seed, engine, is_loss=True).graphs[:1]).chunks > 1


def check_program(seed, engine, is_loss):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    torch.compiler.reset()
    dtype = draw.choice([torch.bfloat16, torch.float16, torch.float32])
    batch, rows = draw.choice([(), (), (1,), (2,), (3,)]), draw.choice([33, 64, 70, 130])
    columns, depth = draw.choice([257, 512, 1001]), draw.choice([8, 16, 24])
    use, prologue = draw.choice(LOSSES + LAYERS), draw.choice(heads.PROLOGUES)
    has_bias, trains = draw.random() < 0.3, draw.random() < 0.5 or is_loss
    # Equal elements share the gradient of a top k in any way.
    trains &= "topk" not in use.__code__.co_names
    is_layer = use in LAYERS
    updates = not trains and draw.random() < 0.2

    def fn(x, w, targets):
        x = x if trains else prologue(x)
        logits = F.linear(x, w, w[:, 0]) if has_bias and w.dim() == 2 else x @ w.mT
        if updates:
            x.mul_(2)
        results = use(logits, w if is_layer else targets)
        return sum(part.float().mean() for part in tree_leaves(results)) if is_loss else results

    x = ints(-4, 5, *batch, rows, depth).to(dtype) / 4
    w = ints(-4, 5, *draw.choice([(), batch]), columns, depth).to(dtype) / 4
    w = w.mT.contiguous().mT if draw.random() < 0.3 else w
    targets = ints(0, columns, *batch, rows)
    whole = targets.numel() * columns * dtype.itemsize
    options = {"chunk_mib": whole / draw.choice([2, 3, 5]) / 2**20}
    options |= draw.choice([{}, {}, {"generate_products": True}])
    arguments = (x.requires_grad_(trains), w.requires_grad_(trains), targets)
    more = []
    if draw.random() < 0.2:
        torch._dynamo.maybe_mark_dynamic(x, x.dim() - 2)
        fewer = x.detach()[..., :-7, :].clone().requires_grad_(trains)
        more.append((fewer, w, targets[..., :-7].clone()))
    # A power of two scales early gradients without rounding them anew.
    tangent = draw.choice([1, -2, 0.25]) if is_loss else None
    return check(engine, fn, *arguments, more=more, tangent=tangent, options=options)
