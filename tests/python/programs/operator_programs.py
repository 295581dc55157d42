"""Small programs for the lowering rules. Each gives a function and its inputs."""

import torch
import torch.nn.functional as F
from torch import nn

from harness.checking import ints, param, randn
from programs.layer_programs import LAYER_PROGRAMS

BF16, F16, F64 = torch.bfloat16, torch.float16, torch.float64
PROGRAMS = dict(LAYER_PROGRAMS)


def program(build):
    PROGRAMS[build.__name__] = build
    return build


def each(*functions):
    return lambda *args: [function(*args) for function in functions]


def named(module, names):
    return each(*(getattr(module, name) for name in names.split()))


@program
def functions():
    names = "exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh erf erfc neg abs sigmoid deg2rad"
    return named(torch, names), param(5, 37)


@program
def functions_of_fractions():
    names = "sqrt rsqrt log log2 log10 log1p asin acos atanh reciprocal"
    return named(torch, names), (torch.rand(5, 37) * 0.8 + 0.1).requires_grad_()


@program
def functions_in_double():
    return named(torch, "exp log sqrt rsqrt tanh erf sin lgamma acosh"), randn(
        41, dtype=F64
    ).abs() + 1


@program
def rounding():
    x = torch.cat(
        [randn(40) * 3, torch.tensor([0.5, 1.5, -2.5, -0.0, torch.inf, -torch.inf, torch.nan])]
    )
    names = (
        "floor ceil trunc round sign frac isnan isinf isfinite isposinf isneginf signbit nan_to_num"
    )
    return named(torch, names), x


@program
def arithmetic():
    names = "add sub rsub mul div maximum minimum fmax fmin atan2 copysign logaddexp"
    return named(torch, names), param(6, 1, 20), param(7, 20)


@program
def arithmetic_with_scalars():
    def fn(x, y, z):
        scaled = torch.add(x, y, alpha=0.3), 2 - x, x / 3, x.lerp(y, 0.7), x.lerp(y, z)
        products = x.addcmul(y, z, value=0.5), x.addcdiv(y, z + 9), x.xlogy(y.abs())
        powers = [x.abs() ** p for p in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.7)]
        return scaled, products, powers, 2**x, x.clamp(-0.5, 0.8), x.clamp(min=y), x.clamp_max(1)

    return fn, param(9, 16), param(9, 16), param(16)


@program
def divisions():
    def fn(a, b):
        return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a / b, a // 3, a % -3

    divisors = torch.tensor([3, -3, 7, -1, 2, -5, 4, 9, -2])
    return (
        lambda a, b: (fn(a, b), fn(a.int(), b.int()), fn(a * 0.37, b * 0.5)),
        ints(-40, 40, 4, 9),
        divisors,
    )


@program
def integers():
    def fn(a, b):
        bits = a & b, a | b, a ^ b, ~a, a << (b % 11), a >> (b % 11)
        return a + b, a * b, a - 100, -a, a.abs(), a.sign(), a**2, a.maximum(b), a.float(), bits

    types = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
    return (
        lambda a, b: [fn(a.to(t), b.to(t)) for t in types],
        ints(-999, 999, 35),
        ints(-999, 999, 35),
    )


@program
def logic():
    def fn(x, n, flag):
        comparisons = named(torch, "eq ne lt le gt ge")
        logical = named(torch, "logical_and logical_or logical_xor")(x, flag), x.logical_not()
        chosen = (
            torch.where(flag, x, n),
            x.masked_fill(flag, -2.5),
            flag + flag,
            flag * (n > 0),
            ~flag,
        )
        return (
            comparisons(x.round(), n),
            comparisons(n, 0.5),
            comparisons(flag, n > 0),
            logical,
            chosen,
        )

    return fn, randn(3, 19), ints(-2, 3, 19, dtype=torch.int32), randn(3, 19) > 0


@program
def conversions():
    types = (
        torch.bool,
        torch.uint8,
        torch.int8,
        torch.int16,
        torch.int32,
        torch.int64,
        F16,
        BF16,
        torch.float32,
        F64,
    )
    sources = [(torch.rand(21) * 100).to(t) for t in types]
    return (
        lambda xs: [[x.to(t) for t in types] for x in xs] + [xs[-2].neg().view(torch.int32) + 1],
        sources,
    )


@program
def narrow_and_unsigned_types():
    types = (torch.float8_e4m3fn, torch.float8_e5m2, torch.uint16, torch.uint32, torch.uint64)
    stored = [(torch.rand(3, 32) * 100).to(t) for t in types]
    return (
        lambda x, stored: [(x.to(t.dtype).float(), t.float()) for t in stored],
        torch.rand(70) * 400,
        stored,
    )


@program
def activations():
    names = "relu relu6 leaky_relu elu celu selu gelu silu mish softplus"
    names += " hardsigmoid hardswish hardtanh logsigmoid glu"

    def fn(x, slope):
        x = x * 3
        return (
            named(F, names)(x),
            F.gelu(x, approximate="tanh"),
            F.threshold(x, 0.2, 3),
            F.prelu(x, slope),
        )

    return fn, param(4, 6, 10), param(6)


@program
def activations_in_halves():
    fn = named(F, "relu gelu silu sigmoid tanh")
    return lambda x, y: (fn(x), fn(y)), param(8, 24, dtype=BF16), param(7, 9, dtype=F16)


@program
def creation():
    def fn(x):
        at = {"device": x.device}
        filled = (
            torch.zeros(3, **at),
            torch.ones_like(x),
            x.new_full((2, 2), 7),
            torch.full_like(x, -1.5),
        )
        ranges = (
            torch.arange(9, **at),
            torch.arange(3, 20, 4, **at),
            torch.arange(0.5, 3, 0.25, **at),
        )
        return (
            filled,
            ranges,
            torch.eye(3, 4, **at),
            x + torch.tensor([1.0, 2.0, 3.0], **at),
            x.new_zeros(0, 2),
        )

    return fn, randn(3, 2).t()


@program
def views():
    def fn(x):
        y = x.sin()
        parts = y.split([2, 4], 1), y.unbind(0), y.chunk(2, 2)
        windows = (
            y[1:, ::2, -3:] * 2,
            y.permute(2, 0, 1).reshape(8, -1) + 1,
            y.diagonal(1, 1, 2).exp(),
        )
        return parts, windows, y[0].t().unsqueeze(1).expand(-1, 3, -1).contiguous(), y[:, 2] - 1

    return fn, param(3, 6, 8)


@program
def overlapping_views():
    return lambda x: (
        x.exp().unfold(1, 4, 3).sum(2),
        x.cos().as_strided((3, 3), (2, 1), 4) * 2,
    ), randn(3, 13)


@program
def reductions():
    def fn(x):
        folds = named(torch, "sum mean amax amin var std logsumexp")
        along = [folds(x, dim) for dim in (0, 2, (0, 2))]
        return along, named(torch, "sum mean max min var")(x), torch.var_mean(x, 1, keepdim=True)

    return fn, param(12, 3, 45)


@program
def other_reductions():
    def fn(x, n):
        norms = [torch.linalg.vector_norm(x, p, 1) for p in (0, 1, 2, 3, torch.inf, -torch.inf)]
        truths = (n > 3).any(), (n > 3).any(1), (n < 4).all(0), (n < 9).all()
        return (
            norms,
            truths,
            x.prod(1),
            n.sum(0),
            n.byte().sum(),
            n.prod(0),
            x.aminmax(dim=0),
            x[0] @ x[1],
        )

    return fn, randn(11, 23), ints(0, 5, 11, 23)


@program
def positions_of_extremes():
    def fn(x, n):
        return (
            x.max(1),
            x.min(0),
            x.argmax(),
            x.t().argmin(),
            n.argmax(1),
            n.argmin(0),
            n[:, :3].argmax(1),
        )

    x = randn(20, 70)
    x[3, 5] = x[3, 60] = torch.nan
    return fn, x, ints(0, 3, 20, 70)


@program
def softmaxes():
    def fn(x, half):
        masked = x.masked_fill(x < -1, -torch.inf)
        return (
            masked.softmax(2),
            x.softmax(0),
            x.log_softmax(1),
            half.softmax(1, dtype=torch.float32),
        )

    return fn, param(10, 13, 40), param(6, 50, dtype=BF16)


@program
def scans():
    def fn(x, n):
        return (
            x.cumsum(0),
            x.cumsum(1),
            (x * 0.1 + 1).cumprod(1),
            x.logcumsumexp(1),
            n.cumsum(1),
            n.cummax(1),
            x.cummin(0),
        )

    return fn, randn(19, 150), ints(0, 9, 19, 150, dtype=torch.int32)


@program
def scan_gradient():
    return lambda x: x.cumsum(1).tanh(), param(4, 33)


@program
def layer_and_rms_norm():
    def fn(x, w, b):
        return F.layer_norm(x, (48,), w, b), F.layer_norm(x, (5, 48)), F.rms_norm(x, (48,), w)

    return fn, param(7, 5, 48), param(48), param(48)


@program
def layer_norm_of_long_rows():
    return lambda x, w: F.layer_norm(x + 20, (9001,), w), param(3, 9001), param(9001)


@program
def group_and_instance_norm():
    return (
        lambda x, w, b: (F.group_norm(x, 3, w, b), F.instance_norm(x)),
        param(2, 6, 5, 7),
        param(6),
        param(6),
    )


def batch_norm_module():
    module = nn.BatchNorm2d(8)
    for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
        nn.init.uniform_(tensor, 0.5, 2)
    return nn.Sequential(module, nn.ReLU())


@program
def batch_norm_training():
    return batch_norm_module(), param(4, 8, 6, 6)


@program
def batch_norm_channels_last():
    return batch_norm_module(), randn(4, 9, 9, 8).permute(0, 3, 1, 2).requires_grad_()


@program
def batch_norm_evaluation():
    return batch_norm_module().eval(), param(4, 8, 6, 6)


@program
def cross_entropies():
    def fn(x, target, weight, image, labels):
        ways = [
            F.cross_entropy(x, target, weight, ignore_index=2, reduction=r)
            for r in ("mean", "sum", "none")
        ]
        smooth = F.cross_entropy(x, target, label_smoothing=0.1)
        return ways, smooth, F.cross_entropy(image, labels), F.nll_loss(x[0], target[0])

    return (
        fn,
        param(30, 11),
        ints(0, 11, 30),
        torch.rand(11),
        param(2, 5, 4, 3),
        ints(0, 5, 2, 4, 3),
    )


@program
def regression_losses():
    def fn(x, y):
        losses = (
            F.mse_loss,
            F.l1_loss,
            F.smooth_l1_loss,
            F.huber_loss,
            F.binary_cross_entropy_with_logits,
        )
        return [loss(x, y, reduction=r) for loss in losses for r in ("mean", "none")]

    return fn, param(9, 14), torch.rand(9, 14)


@program
def max_pooling():
    def fn(x):
        dilated = F.max_pool2d(x, (2, 3), 1, dilation=2, ceil_mode=True, return_indices=True)
        return (
            F.max_pool2d(x.relu(), 3, 2, 1),
            dilated,
            F.max_pool2d(x, 6),
            F.max_pool3d(x[None], 2),
            F.max_pool1d(x[0], 2),
        )

    return fn, param(2, 4, 13, 12)


@program
def average_pooling():
    def fn(x):
        padded = (
            F.avg_pool2d(x, 3, 2, 1),
            F.avg_pool2d(x, 3, 2, 1, True, False),
            F.avg_pool2d(x, 2, divisor_override=3),
        )
        adaptive = [F.adaptive_avg_pool2d(x, size) for size in (1, (5, 4), (17, 3))]
        return padded, adaptive, F.avg_pool3d(x[None], 2)

    return fn, param(2, 4, 13, 12)


@program
def concatenation():
    def fn(a, b):
        many = torch.cat([a * i for i in range(11)], 1)
        halves = torch.cat([-a[:, 16:], a[:, :16]], 1) * a
        return (
            torch.cat([a.sin(), b, a[:, :0]], 1).relu(),
            torch.stack([a, a * 2], 2),
            many,
            halves,
            torch.cat([a, a.long()]),
        )

    return fn, param(5, 32), param(5, 7)


@program
def rearrangement():
    def fn(x):
        rolled = x.roll((1, -2), (0, 2)), x.roll(5)
        return (
            F.pad(x, (2, -1, 0, 3), value=1.5),
            x.flip(0, 2),
            rolled,
            x.repeat(2, 1, 2, 1),
            x.tril(1),
            x.triu(),
            x.repeat_interleave(2, 1),
        )

    return fn, param(3, 5, 6)


@program
def edge_padding():
    return lambda x: [
        F.pad(x, (2, 3, 1, 0), mode) for mode in ("reflect", "replicate", "circular")
    ], randn(2, 3, 5, 6)


@program
def partial_writes():
    def fn(x, row):
        y = x.clone()
        y[1::2, 2:5] *= 3
        y[-1] = row
        return y, x.diagonal_scatter(row[:4], 4)

    return fn, param(6, 8), param(8)


@program
def strided_writes():
    def fn(x, patch, image):
        window = x.as_strided_scatter(patch, (3, 2), (9, 2), 5)
        whole = x.as_strided_scatter(x.t().sin(), (8, 6), (1, 8))
        return window, whole, F.adaptive_avg_pool2d(image.relu(), 1)

    image = randn(2, 5, 5, 8).permute(0, 3, 1, 2).requires_grad_()
    return fn, randn(6, 8), randn(3, 2), image


@program
def gathers():
    def fn(x, rows, each_one):
        mixed = x[rows - 3, :, rows[:, None] % 4], x[:, rows % 5]
        return x.index_select(0, rows), x.gather(2, each_one), mixed

    return fn, param(6, 5, 40), ints(0, 6, 9), ints(0, 40, 6, 4, 7)


@program
def embeddings():
    def fn(table, half, tokens):
        return F.embedding(tokens, table, padding_idx=3) * 2, F.embedding(tokens[0, :9], half)

    return fn, param(50, 300), param(50, 16, dtype=BF16), ints(0, 50, 4, 70)


@program
def scatters():
    def fn(x, source, repeats, order):
        sums = x.scatter_add(0, repeats, source), x.index_add(0, repeats[:, 0], source, alpha=2)
        reduced = [x.scatter_reduce(0, repeats, source, how) for how in ("amax", "amin", "prod")]
        placed = (
            x.index_copy(0, order, source[:6]),
            x.scatter(1, repeats[:6], 1.0),
            x.index_fill(0, order[:2], 4),
        )
        puts = x.index_put((repeats[:, 0],), source, True), x.index_put((x > 0,), source[0, 0])
        return sums, reduced, placed, puts, x.long().scatter_add(0, repeats, repeats), x.sum(1)

    return fn, randn(6, 9), randn(20, 9), ints(0, 6, 20, 9), torch.randperm(6)


@program
def foreach_lists():
    def fn(xs, ys):
        torch._foreach_lerp_(xs, ys, 0.1)
        torch._foreach_addcmul_(xs, ys, ys, [0.5, 2.0, 1.0])
        torch._foreach_div_(ys, torch._foreach_add(torch._foreach_norm(xs), 1))
        return torch._foreach_maximum(torch._foreach_sqrt(torch._foreach_abs(xs)), 0.5)

    return fn, *([randn(*shape) for shape in ((3, 4), (17,), ())] for _ in range(2))


@program
def convolutions():
    layers = (
        nn.Conv2d(3, 8, 3, padding=1),
        nn.GroupNorm(2, 8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, groups=8),
    )
    return nn.Sequential(
        *layers, nn.ConvTranspose2d(8, 4, 2), nn.Tanh(), nn.Flatten(), nn.Linear(100, 3)
    ), param(2, 3, 12, 12)


@program
def convolution_as_output():
    return (
        lambda x, w, line: (F.conv2d(x, w).relu(), F.conv1d(x[0], line)),
        param(2, 4, 7, 7),
        param(6, 4, 3, 3),
        param(2, 7, 3),
    )


@program
def transformer_layer():
    return nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu", batch_first=True), param(2, 10, 32)
