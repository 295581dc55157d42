"""Random convolutions with neighbours, and their gradients."""

import random

import torch
import torch.nn.functional as F

from harness.checking import check

# Each keeps all sums exact, so that the order of terms does not show.
PROLOGUES = [
    lambda x: x,
    lambda x: x,
    lambda x: x.relu(),
    lambda x: F.pad(x, (1, 2)),
    lambda x: torch.cat([x, -x], 0),
    lambda x: x.flip(-1),
]
EPILOGUES = [
    lambda y: y,
    lambda y: (y, y.relu()),
    lambda y: (y, y.detach().float().transpose(0, 1).flatten(1).sum(1)),
    lambda y: y.flatten(2).mT.contiguous(),
    lambda y: y[..., : (y.shape[-1] + 1) // 2],
    lambda y: (y, y.detach().amax(1)),
    lambda y: y + y.flip(1),
]


def sparse_signs(*shape, dtype):
    return (torch.randint(-1, 2, shape) * (torch.rand(shape) < 0.5)).to(dtype)


class WholeGradient(torch.autograd.Function):
    """Passes back signs, whose sums are exact."""

    @staticmethod
    def forward(ctx, y):
        return y.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.sign()


def draw_geometry(draw, dims, is_transposed):
    """Gives the window, and the arguments that follow the bias."""

    def each(*choices):
        return [draw.choice(choices) for _ in range(dims)]

    kind = draw.choice(["pointwise", "patches", "any", "any"])
    window = [1] * dims if kind == "pointwise" else each(*[1, 2, 3, 3, 4, 5, 7][: 9 - 2 * dims])
    if kind != "any":
        return window, [window, [0] * dims, [1] * dims, is_transposed, [0] * dims]
    stride = each(1, 1, 2, 3)
    dilation = [draw.choice([1, 1, 2]) if step == 1 else 1 for step in stride]
    padding = [draw.choice([0, size // 2, size - 1]) for size in window]
    extra = [draw.randrange(step) if is_transposed else 0 for step in stride]
    return window, [stride, padding, dilation, is_transposed, extra]


def check_seed(seed, engine):
    """Tells whether nothing was left to the library. Two seeds of three forbid it."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    torch.compiler.reset()
    dims, is_transposed = draw.choice([1, 2, 2, 2, 3]), draw.random() < 0.2
    window, geometry = draw_geometry(draw, dims, is_transposed)
    if engine.startswith("cpu") or draw.random() < 0.4:
        groups, narrow, wide = draw.choice([2, 8, 19, 40]), 1, 1
        dtype = draw.choice([torch.float32, torch.float32, torch.bfloat16, torch.float64])
    else:
        groups, narrow = draw.choice([1, 1, 1, 2, 3]), draw.choice([1, 3, 3, 8, 16, 40])
        wide, dtype = draw.choice([2, 8, 24, 72]), draw.choice([torch.bfloat16, torch.half])
        dtype = torch.float32 if seed % 12 == 0 else dtype
    prologue, epilogue = draw.choice(PROLOGUES), draw.choice(EPILOGUES)
    is_channels_last, is_dynamic = draw.random() < 0.6, draw.random() < 0.2
    shape = (groups * narrow, wide) if is_transposed else (groups * wide, narrow)
    weight = sparse_signs(*shape, *window, dtype=dtype).requires_grad_(draw.random() < 0.8)
    bias = sparse_signs(groups * wide, dtype=dtype).requires_grad_()
    bias = draw.choice([bias, None])

    def fn(x, weight, bias):
        y = torch.convolution(prologue(x), weight, bias, *geometry, groups)
        return epilogue(WholeGradient.apply(y))

    def image():
        spans = [(size - 1) * step + 1 for size, step in zip(window, geometry[2], strict=True)]
        more = [0, 1, 3, 6, 13, 40][: 8 - 2 * dims + (dims > 1)]
        sizes = [draw.choice([span + draw.choice(more), 2 * span]) for span in spans]
        x = sparse_signs(draw.choice([1, 2, 3]), groups * narrow, *sizes, dtype=dtype)
        x = x.movedim(1, -1).contiguous().movedim(-1, 1) if is_channels_last else x
        return x.requires_grad_(not weight.requires_grad or seed % 5 > 0)

    more = [(image(), weight, bias) for _ in range(2 * is_dynamic)]
    options = {"generate_products": True} if seed % 3 else {}
    outcome = check(engine, fn, image(), weight, bias, more=more, exact=True, options=options)
    return not outcome.library_calls
