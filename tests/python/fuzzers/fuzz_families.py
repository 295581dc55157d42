"""Random programs that aim at one kind of fault each. fuzz_programs.py has the general ones."""

import math

import torch

from fuzzers.fuzz_programs import BREAK, SCOPE, Slack, Writer, is_writable


def may_run_eagerly(program):
    """What tracing gets wrong makes a whole graph run eagerly, so few groups may have it."""
    return program.seed // 10 % 3 == 0


class Chain(Writer):
    """Movement after movement of one large tensor, so that index arithmetic piles up."""

    most_elements_in_chain = 1_000_000

    def start(self):
        self.most_elements = self.most_elements_in_chain
        shape = [self.one_of(1, 2, 3), self.one_of(6, 30, 60, 116, 232)]
        shape += [self.one_of(3, 10, 14), self.one_of(3, 25, 77, 640, 3200)]
        while math.prod(shape) > self.most_elements:
            shape[shape.index(max(shape))] //= 2
        self.last = self.new_input(shape, self.one_of("float32", "float32", "int32", "bfloat16"))
        kinds = [self.transposed_reshape, self.shuffle, self.shift]
        return self.random.sample(kinds, self.one_of(1, 1, 2, 3))

    def length(self):
        return self.one_of(3, 4, 6, 10, 16, 30)

    def outputs(self, made):
        return made[-1:]

    def step(self, expression):
        self.assign(expression + self.one_of("", "", " + 1", ".relu()"))
        self.last = next(reversed(self.tensors))

    def transposed_reshape(self):
        a, shape = self.last, list(self.tensors[self.last].shape)
        merged = f"{a}.reshape({math.prod(shape[:2])}, -1).t()"
        permuted = f"{a}.permute({self.random.sample(range(4), 4)})"
        self.step(f"{self.one_of(merged, merged, permuted)}.reshape({shape})")

    def shuffle(self):
        a, channels = self.last, self.tensors[self.last].shape[1]
        groups = self.one_of(*(g for g in (1, 2, 3, 5, 8, 29) if channels % g == 0))
        self.step(f"F.channel_shuffle({a}, {groups}){self.one_of('', '.roll(1, 1)')}")

    def shift(self):
        a, dim, mode = self.last, self.dim(self.last), self.one_of("reflect", "replicate")
        padded = f"F.pad({a}, [1, 1, 1, 1], '{mode}')[:, :, 2:, :-2]"
        self.step(self.one_of(f"{a}.roll(7)", f"{a}.roll(2, {dim})", f"{a}.flip({dim})", padded))


class SmallChain(Chain):
    """Chains for the hosted GPU, which is slow."""

    most_elements_in_chain = 20_000


class Windows(Writer):
    """Updates of inputs that may overlap, with Python's numbers. Any data gives exact results."""

    def start(self):
        shape = self.one_of([12], [40], [3, 8], [5, 7], [2, 3, 8], [40, 33])
        dtype = self.one_of("float32", "float32", "float64", "int64")
        for place in range(self.one_of(2, 2, 3)):
            self.program.inputs[f"x{place}"] = tuple(shape), dtype, ["window"]
        self.tensors = dict(zip(self.program.inputs, self.program.arguments("cpu"), strict=True))
        self.updated = self.restrided = list(self.program.inputs)
        if not may_run_eagerly(self.program):
            self.updated, self.restrided = self.updated[:-1], self.updated[-1:]
        return [self.update, self.update, self.combination, self.scalar, self.absolute_view]

    def length(self):
        return self.random.randint(3, 6)

    def update(self):
        a, b = self.one_of(*self.updated), self.pick()
        part = self.one_of("", "", "[1:]", "[::2]")
        given = f"({b}{part} * 1)"
        call = self.one_of(f"add_({given})", f"copy_({given})", "neg_()", "add_(1)", "relu_()")
        eval(f"{a}{part}.{call}", SCOPE | self.tensors)
        self.program.lines.append(f"{a}{part}.{call}")

    def combination(self):
        a, b = self.pick(), self.pick()
        choices = [f"{a} + {b}", f"{a}.maximum({b})", f"{a}.flip(0) - {b}", f"{a}.roll(1, -1)"]
        self.assign(self.one_of(*choices, f"{a}.cummax(0)[0]"))

    def scalar(self):
        a = self.pick()
        choices = [f"{a} * s", f"{a}.clamp(-s, s)", f"({a} / s).clamp(max=s)", f"{a} + n"]
        self.assign(self.one_of(*choices, f"{a} + n**13 % 17", f"{a} * min(2**n, 4)"))

    def absolute_view(self):
        """A view whose meaning depends on where the input lies in its storage."""
        a = self.one_of(*self.restrided)
        if self.chance(0.3):
            self.conclude(f"{a}.as_strided((2,), (1,), 10).clone()")


class Training(Writer):
    """Graph breaks, and updates in place of what earlier graphs have taken or given."""

    def start(self):
        self.program.trains = True
        self.new_input(self.one_of([6], [8, 8], [40, 40], [2, 12, 12], [5, 33]))
        return [self.smooth] * 4 + [self.update] * 3 + [self.graph_break, self.reshape]

    def new_input(self, shape, dtype=None, more=()):
        return super().new_input(shape, "float64", ["smooth"])

    def chance(self, probability):
        return probability > 0.04 and super().chance(probability)  # No NaN is asked for.

    def slack(self, name):
        return Slack(1e-7, is_summed=True)

    def smooth(self):
        a = self.pick(rank=1)
        b, dim = self.partner(a), self.dim(a)
        choices = [f"{a} + {b}", f"{a} * {b}", f"({a} + 1).sin()", f"{a}.cos()", f"{a}.relu()"]
        choices += [f"({a} * 2).tanh()", f"{a}.softmax({dim})", f"{a}.sum({dim}, True) * 0.1"]
        choices += [f"F.gelu({a} - {b})", f"{a}.flip({dim}) * {b}", f"{a} @ {a}.mT * 0.1"]
        self.assign(self.one_of(*choices, f"{a} * ({b} > 0)", f"{a}.log_softmax({dim}) * 0.1"))

    def reshape(self):
        a = self.pick(rank=1)
        self.assign(a + self.one_of(".view(-1)", ".mT", "[1:]", "[None]", "[::2]"))

    def has_alias_before_a_break(self, name):
        earlier = "\n".join(self.program.lines).rpartition(BREAK)[0]
        names = [each for each in self.tensors if each[0] == "x" or f"{each} = " in earlier]
        storages = [self.tensors[each].untyped_storage() for each in names]
        return sum(storage is self.tensors[name].untyped_storage() for storage in storages) > 1

    def graph_break(self):
        if self.program.lines and self.program.lines.count(BREAK) < 2:
            self.program.lines.append(BREAK)

    def update(self):
        a = self.pick()
        given = f"({self.partner(a)} * 0.5)"
        calls = [f"add_({given})", f"mul_({given})", f"copy_({given})", "relu_()", "mul_(2)"]
        self.program.lines.append(f"{a}.{self.one_of(*calls, 'add_(1)', 'tanh_()')}")
        self.program.outputs = [name for name in self.tensors if name.startswith("v")]
        try:
            if not is_writable(self.tensors[a]):
                raise RuntimeError("its elements overlap")
            if self.has_alias_before_a_break(a) and not may_run_eagerly(self.program):
                raise RuntimeError("it might come into a graph twice")
            leaves = [leaf.requires_grad_() for leaf in self.program.arguments("cpu")]
            inputs = [leaf * 1 for leaf in leaves]
            results = [*self.program.function()(*inputs), *inputs]
            torch.autograd.grad(sum(result.sum() for result in results), leaves, allow_unused=True)
        except RuntimeError:
            self.program.lines.pop()  # Eager's backward needs the old value.
