"""Random programs of views, mutation, broadcasting, reductions, casts and matmuls, as source.

A program is run eagerly while it is written, which keeps it valid and gives each tensor a `Slack`.
Most have none, so their results must match eager's bit for bit.
"""

import math
import random
import re
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F

FLOATS = ["float32"] * 5 + ["bfloat16", "bfloat16", "float16", "float64"]
DTYPES = [*FLOATS, "int64", "int64", "int32", "int16", "int8", "uint8", "bool"]
SIZES = [1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 12, 16, 17, 24, 32, 33, 64, 130, 256]
RAGGED_SIZES = [1, 2, 7, 8, 16, 17, 24, 40, 63, 64, 100, 129, 201]
ALIGNED_SIZES = [8, 40, 64, 72, 128, 136, 200, 264]  # TMA takes these sizes.
SCOPE = {"torch": torch, "F": F}
BREAK = "torch._dynamo.graph_break()"


@dataclass(frozen=True)
class Call:
    """What may differ between two calls of one program."""

    offset: int = 0  # Every input's offset in its storage.
    stagger: int | None = None  # If set, "window" inputs lie so far apart in one storage.
    scale: float = 0.5  # Python's numbers `s` and `n`.
    count: int = 3


def vars_of(call):
    return {"s": call.scale, "n": call.count}


@dataclass(frozen=True)
class Slack:
    """How far an element may be from eager's, and whether the order of a sum is to blame."""

    distance: float = 0
    is_summed: bool = False


@dataclass
class Program:
    inputs: dict  # The shape, dtype and layout of each input, by name.
    lines: list
    outputs: list
    seed: int
    slacks: dict = field(default_factory=dict)
    trains: bool = False

    def source(self):
        body = "".join(f"    {line}\n" for line in self.lines)
        return f"def fn({', '.join(self.inputs)}):\n{body}    return [{', '.join(self.outputs)}]\n"

    def function(self):
        scope = SCOPE | vars_of(Call())
        exec(self.source(), scope)
        return scope["fn"]

    def arguments(self, device, call=None):
        call, made, shared = call or Call(), [], None
        for name, (shape, dtype, layout) in self.inputs.items():
            if "window" in layout and call.stagger is not None:
                size, start = math.prod(shape), call.offset + call.stagger * len(made)
                if shared is None:
                    shared = make_input(self.seed, [size + 64], dtype, [], device).clone()
                made.append(shared[start : start + size].view(shape))
            else:
                made.append(make_input(f"{self.seed}{name}", shape, dtype, layout, device, call))
        return made


def extremes_of(dtype):
    if not dtype.is_floating_point:
        return [torch.iinfo(dtype).min, torch.iinfo(dtype).max, 0, 1]
    limits = torch.finfo(dtype)
    return [limits.min, limits.max, limits.tiny, -limits.tiny * limits.eps, 0, 1, limits.max**0.6]


def make_values(choose, count, dtype, layout):
    """Most values are small multiples of a quarter, which add up exactly."""
    generator, kind = torch.Generator().manual_seed(choose.getrandbits(32)), getattr(torch, dtype)
    if "smooth" in layout:
        return torch.randn(count, generator=generator, dtype=kind)
    if "constant" in layout:
        largest = 6e4 if dtype == "float16" else 1e9
        return torch.full(
            (count,), choose.choice([-largest, largest / 7, 0.1, 12345.6]), dtype=kind
        )
    if "extreme" in layout:
        extremes = torch.tensor(extremes_of(kind), dtype=kind)
        return extremes[torch.randint(len(extremes), (count,), generator=generator)]
    flat = torch.randint(-12, 13, (count,), generator=generator)
    if dtype in FLOATS:
        flat = flat / 4
        for special in (math.nan, math.inf, -math.inf) if "special" in layout and count else ():
            flat[choose.randrange(count)] = special
    return (flat > 0 if dtype == "bool" else flat).to(kind)


def make_input(seed, shape, dtype, layout, device, call=None):
    """`layout` picks its values, its strides and its offset."""
    choose = random.Random(seed)
    order = choose.sample(range(len(shape)), len(shape)) if "permuted" in layout else None
    stored = [shape[dim] for dim in order] if order else list(shape)
    gap, offset = int("gaps" in layout and bool(shape)), 3 * ("offset" in layout)
    padded = [*stored[:-1], stored[-1] + 2] if gap else stored
    flat = make_values(choose, math.prod(padded) + offset, dtype, layout)
    more = call.offset if call else 0
    tensor = torch.cat([flat.new_ones(more), flat]).to(device)[more + offset :].view(padded)
    tensor = tensor[..., 1:-1] if gap else tensor
    return (
        tensor.permute([order.index(d) for d in range(len(shape))]) if order else tensor
    ).detach()


def magnitude(tensor):
    return float(tensor.double().nan_to_num(0, 0, 0).abs().max()) if tensor.numel() else 0.0


def rounding_error(tensor):
    return torch.finfo(tensor.dtype).eps * magnitude(tensor) if tensor.is_floating_point() else 0


def adds_up_exactly(tensor):
    """True if the sum is exact in any order. Eager rounds partial sums of halves at times."""
    if not tensor.is_floating_point():
        return True
    scaled = tensor.double().nan_to_num(0, 0, 0) * 64
    return tensor.itemsize >= 4 and bool(
        (scaled == scaled.round()).all() and scaled.abs().sum() < 2**23
    )


def multiplies_exactly(left, right):
    """True if the matmul is exact in any order, with accumulators in float32."""
    left, right = (operand.double().nan_to_num(0, 0, 0) * 32 for operand in (left, right))
    is_whole = all((operand == operand.round()).all() for operand in (left, right))
    return is_whole and magnitude(left.abs() @ right.abs()) < 2**22


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.program = Program({}, [], [], seed)
        self.tensors, self.hidden, self.slacks = {}, {}, {}
        self.is_aligned = False
        self.last_words = {}  # Results that no other line may use, with their slacks.
        self.most_elements = 30_000 if self.chance(0.04) else 1500

    def chance(self, probability):
        return self.random.random() < probability

    def one_of(self, *choices):
        return self.random.choice(choices)

    def slack(self, name):
        return self.slacks.get(self.tensors[name].untyped_storage()._cdata, Slack())

    def new_input(self, shape, dtype=None, more=()):
        name = f"x{len(self.program.inputs)}"
        odds = {"permuted": 0.3, "gaps": 0.15, "offset": 0.15, "special": 0.04}
        if self.is_aligned:
            odds |= {"gaps": 0.02, "offset": 0.02}
        spec = (
            tuple(shape),
            dtype or self.one_of(*DTYPES),
            [k for k, p in odds.items() if self.chance(p)] + list(more),
        )
        self.program.inputs[name] = spec
        self.tensors[name] = make_input(f"{self.program.seed}{name}", *spec, "cpu")
        return name

    def pick(self, exact=False, rank=0):
        """Mostly a recent tensor, which makes for long chains."""
        names = [n for n, t in self.tensors.items() if t.dim() >= rank]
        names = [n for n in names if not (exact and self.slack(n).distance)]
        return self.random.choice(names[-3:] if self.chance(0.6) else names)

    def partner(self, name, exact=False):
        """A tensor that broadcasts to the shape of `name`."""
        shape = self.tensors[name].shape

        def fits(other):
            sizes = self.tensors[other].shape
            pairs = zip(reversed(sizes), reversed(shape), strict=False)
            is_exact = not (exact and self.slack(other).distance)
            return is_exact and len(sizes) <= len(shape) and all(a in (1, b) for a, b in pairs)

        if self.chance(0.75):
            return self.random.choice([other for other in self.tensors if fits(other)] or [name])
        kept = shape[self.one_of(0, 0, 1) :]
        return self.new_input([1 if self.chance(0.25) else size for size in kept])

    def dim(self, name):
        return self.random.randrange(self.tensors[name].dim())

    def dims(self, name):
        rank = self.tensors[name].dim()
        return tuple(
            self.random.sample(range(rank), self.one_of(1, 1, self.random.randint(1, rank)))
        )

    def assign(self, expression, *operands, gain=1, error=0, is_summed=False):
        """The result is off by at most `gain` times what its operands are, plus `error`."""
        result = eval(expression, SCOPE | vars_of(Call()) | self.tensors)
        if result.numel() > 4 * self.most_elements or result.dim() > 5 or magnitude(result) > 1e4:
            return
        name = f"v{len(self.program.lines)}"
        self.tensors[name] = result
        self.program.lines.append(f"{name} = {expression}")
        inherited = [self.slack(operand) for operand in operands]
        if distance := gain * sum(slack.distance for slack in inherited) + error:
            is_summed |= any(slack.is_summed for slack in inherited)
            slack = Slack(distance + 4 * rounding_error(result), is_summed)
            self.slacks.setdefault(result.untyped_storage()._cdata, slack)

    def view(self):
        a = self.pick(rank=1)
        shape, dim, other = self.tensors[a].shape, self.dim(a), self.dim(a)
        size, skipped = shape[dim], ":, " * dim
        start = self.random.randint(0, size // 2)
        factor = self.one_of(1, *(f for f in (2, 3, 4, 8) if size % f == 0))
        end, step = self.one_of("", -1, start + 1 + size // 2), self.one_of(1, 1, 2, 3)
        choices = [
            f".transpose({dim}, {other})",
            f".permute({self.random.sample(range(len(shape)), len(shape))})",
            f"[{skipped}{start}:{end}:{step}]",
            f".select({dim}, {self.one_of(0, -1, start)})",
            f".unsqueeze({dim})",
            f".unsqueeze({dim}).expand({[-1] * dim + [3] + [-1] * (len(shape) - dim)})",
            f".unflatten({dim}, (-1, {factor}))",
            f".flatten({min(dim, other)}, {max(dim, other)})",
            f".reshape({list(reversed(shape))})",
            f".diagonal({self.one_of(0, 1, -2)}, {dim}, {other})",
            f".unfold({dim}, {self.one_of(2, 3)}, {self.one_of(1, 2, 4)})",
            f".chunk(2, {dim})[-1]",
            ".contiguous()",
            ".clone()",
        ]
        self.assign(a + self.one_of(*choices), a)

    def movement(self):
        a = self.pick(rank=1)
        b, dim = self.partner(a), self.dim(a)
        parts = self.random.sample(
            [a, f"{b}.expand_as({a})", f"{a}.flip({dim})"], self.one_of(2, 3)
        )
        choices = [
            f"{a}.flip({dim})",
            f"{a}.roll({self.one_of(1, -2, 5)}, {dim})",
            f"torch.{self.one_of('cat', 'cat', 'stack')}([{', '.join(parts)}], {dim})",
            f"F.pad({a}, {[self.one_of(0, 1, 2, -1) for _ in range(self.one_of(2, 4))]}, value=1)",
            f"{a}.repeat_interleave(2, {dim})",
            f"{a}.repeat({[self.one_of(1, 2) for _ in self.tensors[a].shape]})",
            f"{a}.{self.one_of('tril', 'triu')}({self.one_of(0, 1, -1)})",
        ]
        self.assign(self.one_of(*choices), a, b)

    def linear(self):
        a = self.pick()
        b = self.partner(a)
        choices = [f"{a} + {b}", f"{b} - {a}", f"torch.maximum({a}, {b})", f"{b}.minimum({a})"]
        choices += [f"-{a}", f"{a}.abs()", f"{a}.relu()", f"{a} * 2", f"{a} + 3", f"{a} * 0.5"]
        self.assign(self.one_of(*choices, f"{a}.clamp(-1, 2)"), a, b, gain=2)

    def exact_pointwise(self):
        a = self.pick(exact=True)
        b = self.partner(a, exact=True)
        if self.tensors[b].numel() == 1 and magnitude(self.tensors[b]) > 256:
            return  # A CPU's eager does not round it to a half, and a GPU's does.
        choices = [f"{a} * {b}", f"{a} * {b}", f"{a}.floor()", f"{a} & {b}", f"{a} ^ {b}", f"~{a}"]
        choices += [f"{a} {self.one_of('<', '>=', '==', '!=')} {self.one_of(b, 0)}", f"{a} % 3"]
        choices += [f"torch.where({a} > 0, {a}, {b})", f"{a}.masked_fill({b} > 0, 1)", f"{a} // 2"]
        self.assign(self.one_of(*choices, f"{a}.float() / ({b}.float().abs() + 1)"))

    def cast(self):
        a, dtype = self.pick(exact=True), self.one_of(*DTYPES)
        tensor = self.tensors[a]
        is_defined = dtype in FLOATS or not tensor.is_floating_point()
        if is_defined or (tensor.abs().lt(100).all() and dtype != "uint8"):
            self.assign(f"{a}.to(torch.{dtype})")

    def function(self):
        a = self.pick()
        name = self.one_of("sin", "cos", "tanh", "sigmoid", "erf")
        self.assign(f"{a}.{name}()", a, gain=2, error=1e-6)

    def exact_reduction(self):
        a = self.pick(exact=True, rank=1)
        dim, dims, keep = self.dim(a), self.dims(a), self.chance(0.6)
        choices = [f"amax({dims}, {keep})", f"amin({dims}, {keep})", f"any({dim}, {keep})"]
        choices += [
            f"argmax({dim}, {keep})",
            f"min({dim}, {keep})[{self.one_of(0, 1)}]",
            "argmin()",
        ]
        self.assign(f"{a}.{self.one_of(*choices, f'cummax({dim})[{self.one_of(0, 1)}]')}")

    def sum(self):
        a = self.pick(rank=1)
        tensor, dims = self.tensors[a], self.dims(a)
        terms = math.prod(tensor.shape[dim] for dim in dims)
        call = self.one_of(f"sum({dims}, True)", f"sum({dims})", f"cumsum({dims[0]})")
        error = 0 if adds_up_exactly(tensor) else 2 * terms * rounding_error(tensor)
        self.assign(f"{a}.{call}", a, gain=terms, error=error, is_summed=True)

    def statistic(self):
        a = self.pick(exact=True, rank=1)
        tensor, dim = self.tensors[a], self.dim(a)
        if not tensor.is_floating_point() or not tensor.abs().lt(30).all() or not tensor.numel():
            return
        choices = [f"{a}.softmax({dim})", f"{a}.log_softmax({dim})", f"{a}.logsumexp({dim}, True)"]
        choices += [
            f"{a}.mean({self.dims(a)}, True)",
            f"{a}.std({dim}, correction=0, keepdim=True)",
        ]
        choices += [f"F.layer_norm({a}, {tuple(tensor.shape[-1:])}, eps=1.0)"]
        error = (1e-5 + 2 * torch.finfo(tensor.dtype).eps) * (magnitude(tensor) + 4)
        self.assign(self.one_of(*choices), error=error, is_summed=True)

    def matrix_size(self):
        return self.one_of(*(ALIGNED_SIZES if self.is_aligned else RAGGED_SIZES))

    def matmul_operand(self, shape, dtype):
        """A new matrix of any layout, perhaps gathered or converted."""
        if self.chance(0.15):
            return f"{self.new_input(shape, self.one_of('int8', 'float32'))}.to(torch.{dtype})"
        if self.chance(0.15):
            return f"{self.new_input([5, *shape[1:]], dtype)}[{self.positions(5, shape[:1])}]"
        return self.new_input(shape, dtype)

    def matmul(self):
        a = self.pick(exact=True, rank=2)
        *batch, rows, k = self.tensors[a].shape
        dtype = str(self.tensors[a].dtype).removeprefix("torch.")
        if "16" not in dtype or dtype not in FLOATS:
            dtype = self.one_of("bfloat16", "bfloat16", "float16", "float32")
            a = f"{a}.to(torch.{dtype})"
        columns = self.matrix_size()
        shape = [*(batch if self.chance(0.6) else []), k, columns]
        b, other = self.matmul_operand(shape, dtype), self.matmul_operand(shape, dtype)
        if not all(
            multiplies_exactly(*eval(f"{a}, {right}", SCOPE | self.tensors)) for right in (b, other)
        ):
            return
        if len(shape) == len(batch) + 2 <= 3 and self.chance(0.3):
            addend = self.new_input([rows, columns][self.one_of(0, 1) :], dtype)
            scales = self.one_of("", "", ", beta=0.5, alpha=2", ", beta=0")
            # A GPU's library at times rounds the matmul before it adds to it.
            error = 2 * rounding_error(eval(f"{a} @ {b}", SCOPE | self.tensors))
            call = f"torch.{'baddbmm' if batch else 'addmm'}({addend}, {a}, {b}{scales})"
            return self.assign(call, error=error, is_summed=True)
        choices = [f"{a} @ {b}"] * 3 + [f"{b}.mT @ {a}.mT", f"({a} @ {b}) * ({a} @ {other})"]
        self.assign(self.one_of(*choices))

    def positions(self, size, shape):
        return f"{self.new_input(shape, 'int64')} % {size}"

    def gather(self):
        a = self.pick(rank=1)
        shape, dim = self.tensors[a].shape, self.dim(a)
        rows = self.positions(
            shape[dim], shape if (each := self.chance(0.3)) else [self.one_of(1, 5, 9)]
        )
        listed = self.one_of(f".index_select({dim}, {rows})", f"[{':, ' * dim}{rows} - 1]")
        self.assign(a + (f".gather({dim}, {rows})" if each else listed), a)

    def mutation(self):
        a = self.pick(exact=True)
        b = self.partner(a, exact=True)
        target, source = self.tensors[a], self.tensors[b]
        if not is_writable(target):
            return
        # Eager's result is undefined where the two overlap.
        shares = target.untyped_storage()._cdata == source.untyped_storage()._cdata
        given = f"{b}.clone()" if shares else b
        choices = [f"add_({given})", f"mul_({given})", "fill_(1)", "neg_()", "relu_()", "add_(1)"]
        choices += [f"masked_fill_({b} > 0, 0)"]
        if target.is_floating_point() or not source.is_floating_point():
            choices += [f"copy_({given})"] * 2
        if target.dim() and target.numel() and target.dtype == source.dtype and self.chance(0.5):
            choices = self.scatters(a, f"{given}.expand_as({a})", source)
        line = f"{a}.{self.one_of(*choices)}"
        trial = SCOPE | self.tensors | {a: target.clone()}
        if magnitude(eval(line, trial)) < 1e4:
            eval(line, SCOPE | self.tensors)
            self.program.lines.append(line)

    def scatters(self, a, given, source):
        target, dim = self.tensors[a], self.dim(a)
        size = target.shape[dim]
        rows, each = self.positions(size, [size]), self.positions(size, target.shape)
        choices = [f"index_fill_({dim}, {rows}, 1)", f"scatter_({dim}, {each}, 1)"]
        choices += [f"scatter_reduce_({dim}, {each}, {given}, 'amax')"] * bool(
            source.isfinite().all() and target.isfinite().all()
        )
        if target.dtype == torch.bool:
            return choices[:2]  # Eager combines no bools on a GPU.
        if adds_up_exactly(target) and adds_up_exactly(source.expand_as(target)):
            choices += [
                f"index_add_({dim}, {rows}, {given})",
                f"scatter_add_({dim}, {each}, {given})",
            ]
            choices += [
                f"index_put_(({self.positions(len(target), [len(target)])},), {given}, True)"
            ]
        return choices

    def conclude(self, expression, slack=0):
        eval(expression, SCOPE | self.tensors)
        name = f"v{len(self.program.lines)}"
        self.program.lines.append(f"{name} = {expression}")
        self.last_words[name] = Slack(slack, is_summed=True)

    def extreme(self):
        """One operator on a tensor of its own, which is constant or at the limits of its type."""
        dtype, width = self.one_of(*DTYPES[:-1]), self.one_of(1, 3, 7, 24, 100, 384, 1000)
        is_constant = dtype in FLOATS and self.chance(0.5)
        a = self.new_input([3, width], dtype, ["constant" if is_constant else "extreme"])
        exact = [f"{a}.amax(1)", f"{a} * 2", f"{a} - 1", f"{a}.abs()", f"{a} > 100", f"{a}.relu()"]
        exact += [f"{a}.argmin(1)", f"{a}.clamp(-2**40, 2**33)", f"{a} >= 16777217.5", f"-{a}"]
        exact += [f"{a}[:, :1].norm(dim=1)", f"{a}.double()", f"{a}.sign()"]
        rounded = [f"F.layer_norm({a}, [{width}])", f"{a}.softmax(1)", f"{a}.std(1, correction=0)"]
        try:
            if is_constant:
                expression = self.one_of(*rounded)
                # Where eager is noisy it is no reference. That differs from device to device.
                device = torch.accelerator.current_accelerator(True) or "cpu"
                result = eval(expression, SCOPE | {a: self.tensors[a].to(device)})
                if "softmax" in expression or not result.any():
                    self.conclude(expression, 2 * rounding_error(result))
            else:
                self.conclude(self.one_of(*exact))
        finally:
            self.hidden[a] = self.tensors.pop(a)

    def start_with_a_matmul(self):
        self.most_elements, self.is_aligned = 20_000, self.chance(0.5)
        k = self.matrix_size() * self.one_of(1, 1, 1, 9)
        shape = [*self.one_of([], [], [3]), self.matrix_size(), k]
        self.new_input(shape, self.one_of("bfloat16", "float16"))
        self.matmul()

    def start_with_any_tensor(self):
        shape = [self.one_of(*SIZES) for _ in range(self.one_of(1, 2, 2, 2, 3, 3, 4))]
        while math.prod(shape) > self.most_elements:
            shape[shape.index(max(shape))] //= 2
        if self.most_elements > 10_000:
            shape[0] *= self.most_elements // math.prod(shape) // 2 + 1
        if self.chance(0.02):
            shape[0] = 0
        self.new_input(shape)

    def start(self):
        """Makes the first input, and returns the kinds of line that may follow."""
        has_matmuls = self.program.seed % 4 == 3
        self.start_with_a_matmul() if has_matmuls else self.start_with_any_tensor()
        kinds = (
            [self.view] * 6 + [self.linear] * 4 + [self.mutation] * 4 + [self.exact_pointwise] * 3
        )
        kinds += [self.movement, self.exact_reduction, self.sum] * 2
        kinds += [self.cast, self.function, self.statistic, self.gather, self.extreme]
        return kinds + [self.matmul] * 4 * has_matmuls

    def length(self):
        return self.random.randint(4, 12)

    def outputs(self, made):
        return [name for name in made if self.chance(0.3) or name == made[-1]]

    def write(self):
        kinds, length = self.start(), self.length()
        while len(self.program.lines) < length:
            try:
                self.random.choice(kinds)()
            except (RuntimeError, IndexError, TypeError):
                continue  # Eager does not take these operands.
        made = [name for name in self.tensors if name.startswith("v")]
        self.program.outputs = [*self.outputs(made), *self.last_words]
        self.program.slacks = {name: self.slack(name) for name in self.tensors}
        self.program.slacks |= dict.fromkeys(self.hidden, Slack()) | self.last_words
        return without_unused_inputs(self.program)


def is_writable(tensor):
    reach = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < reach:
            return False
        reach += (size - 1) * stride
    return True


def without_unused_inputs(program):
    used = set(re.findall(r"\bx\d+", " ".join(program.lines)))
    return replace(program, inputs={n: spec for n, spec in program.inputs.items() if n in used})
