"""Runs Triton IR in its generic form on the CPU's memory, a program at a time."""

import ctypes
import re
from dataclasses import dataclass, field

import numpy as np
import torch

OPERATION = re.compile(r'(?:(%\w+)(?::(\d+))? = )?"([\w.]+)"\((.*?)\)(?:\[(.*?)\])?(.*)')
# A pointer carries the number of its parameter above its address.
TAG = 48
LIBM = {"rsqrt": "rsqrt", "fabs": "abs", "absf": "abs", "absi": "abs", "rint": "round"}
ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "min": np.minimum,
    "max": np.maximum,
    "minnum": np.fmin,
    "maxnum": np.fmax,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "neg": np.negative,
    "rem": np.fmod,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
}
ORDERS = [np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal]
FLOAT_ORDERS = [None, np.equal, np.greater, np.greater_equal, np.less, np.less_equal]


@dataclass
class Op:
    name: str
    results: list
    operands: list
    successors: list
    details: str
    regions: list = field(default_factory=list)
    signature: str = ""

    def number(self, name):
        return int(re.search(rf"{name} = (-?\d+)", self.details)[1])

    def text(self, name):
        return re.search(rf'{name} = @?"?([\w.]+)', self.details)[1]

    @property
    def source(self):
        return parse_type(self.signature.partition("(")[2])

    @property
    def type(self):
        return parse_type(self.signature.rpartition("-> ")[2])


def parse_type(text):
    shape, element = re.match(r"(?:tensor<((?:\d+x)+))?(!tt.ptr<\w+>|[\w!.]+)", text).groups()
    return tuple(int(size) for size in (shape or "").split("x")[:-1]), element


def parse(text):
    """The functions. A region maps labels to a block's arguments and operations."""
    top = Op("", [], [], [], "", [{"": ([], [])}])
    open_ops = [top]
    for line in filter(None, map(str.strip, text.splitlines())):
        region = open_ops[-1].regions[-1]
        if line.startswith("^"):
            region[re.match(r"\^\w+", line)[0]] = (re.findall(r"(%\w+):", line), [])
        elif line == "}, {":
            open_ops[-1].regions.append({})
        elif line.startswith("})"):
            open_ops.pop().signature = line.partition(" : (")[2] and line[line.rindex(" : (") :]
        elif not line.startswith("#"):
            first, many, name, operands, successors, rest = OPERATION.fullmatch(line).groups()
            results = [f"{first}#{i}" for i in range(int(many))] if many else [first] * bool(first)
            operands = operands.split(", ") if operands else []
            op = Op(name, results, operands, (successors or "").split(", "), rest)
            if not region:
                region[""] = ([], [])
            region[next(reversed(region))][1].append(op)
            if rest.endswith("({"):
                op.regions.append({})
                open_ops.append(op)
            else:
                op.signature = rest[rest.rindex(" : (") :]
    return top.regions[0][""][1][0].regions[0][""][1]


def storage_of(element):
    if element.startswith("!tt.ptr"):
        return np.dtype(np.int64)
    bits = int(re.search(r"\d+", element)[0])
    is_plain_float = element in ("f16", "f32", "f64")
    return np.dtype(bool if bits == 1 else f"{'f' if is_plain_float else 'i'}{bits // 8}")


def unpacked(bits, element):
    """A bfloat16 is held as a float32."""
    return (bits.astype(np.int32) << 16).view(np.float32) if element == "bf16" else bits


def packed(value, element):
    if element != "bf16":
        return np.asarray(value).astype(storage_of(element))
    return torch.tensor(np.array(value, np.float32)).bfloat16().view(torch.int16).numpy()


def as_type(value, element):
    return unpacked(packed(value, element), element)


def unsigned(value):
    return value if value.dtype == bool else value.view(f"u{value.itemsize}")


class Machine:
    """`library` has the addresses of functions by name. `extent_of` gives a pointer's bounds."""

    def __init__(self, text, library, extent_of):
        self.functions = {op.text("sym_name"): op for op in parse(text)}
        self.entry = next(op for op in self.functions.values() if "private" not in op.details)
        self.library, self.extent_of = library, extent_of

    def launch(self, grid, arguments, are_pointers):
        self.grid = grid
        self.bounds = [
            self.extent_of(int(a)) if is_pointer else None
            for a, is_pointer in zip(arguments, are_pointers, strict=True)
        ]
        tagged = [
            np.asarray(a + (i << TAG) if are_pointers[i] else a) for i, a in enumerate(arguments)
        ]
        with np.errstate(all="ignore"):
            # Backwards, so that relying on the order of programs shows.
            for self.program in reversed(list(np.ndindex(*grid))):
                self.run(self.entry.regions[0], tagged, {})

    def run(self, region, given, values):
        label = next(iter(region), None)
        while label is not None:
            names, ops = region[label]
            values.update(zip(names, given, strict=True))
            for op in ops[:-1]:
                results = self.apply(op, [values[name] for name in op.operands], values)
                results = results if isinstance(results, list) else [results] * len(op.results)
                for name, result in zip(op.results, results, strict=True):
                    values[name] = result if isinstance(result, tuple) else np.asarray(result)
            given = [values[name] for name in ops[-1].operands]
            if not ops[-1].name.startswith("cf."):
                return given
            is_choice = ops[-1].name == "cf.cond_br"
            label = ops[-1].successors[int(is_choice and not given[0])]
            given = [] if is_choice else given
        return []

    def memory(self, pointers, element):
        """An array over the memory, and the places of the pointers in it."""
        dtype = storage_of(element)
        addresses = pointers & ((1 << TAG) - 1)
        low, high = int(addresses.min()), int(addresses.max()) + dtype.itemsize
        for tag in np.unique(pointers >> TAG):
            start, end = self.bounds[tag]
            own = addresses[pointers >> TAG == tag]
            assert start <= own.min() and own.max() + dtype.itemsize <= end, f"parameter {tag}"
        cells = np.frombuffer((ctypes.c_char * (high - low)).from_address(low), dtype)
        return cells, (addresses - low) // dtype.itemsize

    def load(self, element, pointers, mask=True, other=0):
        mask = np.broadcast_to(mask, pointers.shape)
        bits = packed(np.broadcast_to(other, pointers.shape), element)
        if mask.any():
            cells, places = self.memory(pointers[mask], element)
            bits[mask] = cells[places]
        return unpacked(bits, element)

    def store(self, element, pointers, value, mask=True):
        mask = np.broadcast_to(mask, pointers.shape)
        if mask.any():
            cells, places = self.memory(pointers[mask], element)
            cells[places] = packed(value, element)[mask]

    def atomic(self, op, pointers, value, mask=True):
        combine = {4: np.add, 5: np.add, 6: np.maximum, 7: np.minimum}[op.number("atomic_rmw_op")]
        mask = np.broadcast_to(mask, pointers.shape)
        before = self.load(op.type[1], pointers, mask)
        if mask.any():
            cells, places = self.memory(pointers[mask], op.type[1])
            combine.at(cells, places, value[mask])
        return before

    def tile(self, op, values, shape, element, offsets):
        """The pointers and the mask of a tile of a tensor descriptor."""
        descriptor = values[op.operands[0]]
        if not isinstance(descriptor, tuple):  # The parameters after it give its layout.
            names = next(iter(self.entry.regions[0].values()))[0]
            rest = [values[name] for name in names[names.index(op.operands[0]) + 1 :]]
            descriptor = (descriptor, *rest[: 2 * len(shape)])
        pointers, *layout = descriptor
        mask = True
        for dim, lanes in enumerate(np.indices(shape)):
            position = lanes + offsets[dim]
            pointers = pointers + position * layout[len(shape) + dim] * storage_of(element).itemsize
            mask = mask & (position >= 0) & (position < layout[dim])
        return pointers, mask

    def fold(self, op, operands, values):
        axis = op.number("axis")
        lanes = [np.moveaxis(operand, axis, 0) for operand in operands]
        if op.name == "tt.scan":
            steps = [[lane[0] for lane in lanes]]
            for at in range(1, len(lanes[0])):
                steps.append(self.run(op.regions[0], steps[-1] + [x[at] for x in lanes], values))
            return [np.moveaxis(np.stack(each), 0, axis) for each in zip(*steps, strict=True)]
        while len(lanes[0]) > 1:
            halves = [x[0::2] for x in lanes] + [x[1::2] for x in lanes]
            lanes = self.run(op.regions[0], halves, values)
        return [lane[0] for lane in lanes]

    def extern(self, op, operands):
        name = op.text("symbol")
        result = storage_of(op.type[1])
        if name not in self.library:
            return self.math(
                name.removeprefix("__nv_").removesuffix("f" * (result.itemsize == 4)), operands
            )
        types = [np.ctypeslib.as_ctypes_type(t) for t in (result, *(x.dtype for x in operands))]
        function = ctypes.CFUNCTYPE(*types)(self.library[name])
        return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands)).astype(result)

    def math(self, name, operands):
        return getattr(torch, LIBM.get(name, name))(*map(torch.tensor, operands)).numpy()

    def constant(self, op):
        shape, element = op.type
        text = re.search(r"value = (?:dense<)?([-+\w.]+)", op.details)[1]
        if text.startswith("0x"):
            bits = np.array(int(text, 16), f"u{storage_of(element).itemsize}")
            return np.full(shape, unpacked(bits.view(storage_of(element)), element))
        number = (
            text == "true" if element == "i1" else int(text) if element[0] == "i" else float(text)
        )
        return as_type(np.full(shape, number), element)

    def arithmetic(self, op, name, x):
        if name == "constant":
            return self.constant(op)
        if name == "select":
            return np.where(*x)
        if name == "cmpi":
            order = op.number("predicate")
            return ORDERS[order](*x) if order < 6 else ORDERS[order - 4](*map(unsigned, x))
        if name == "cmpf":
            order = op.number("predicate")
            return x[0] != x[1] if order in (6, 13) else FLOAT_ORDERS[order](*x)
        element = op.type[1]
        if name.endswith("ui") or name == "uitofp":
            x = [unsigned(operand) if operand.dtype.kind != "f" else operand for operand in x]
        if name.startswith(("ext", "trunc")) or "to" in name:
            return as_type(x[0], element)
        return as_type(ARITHMETIC[re.sub(r"[su]i$|[if]$", "", name)](*x), element)

    def apply(self, op, x, values):
        dialect, _, name = op.name.partition(".")
        if dialect == "arith":
            return self.arithmetic(op, name, x)
        if dialect == "math":
            return self.math(name, x)
        match name:
            case "for":
                carried = x[3:]
                for i in range(*x[:3]):
                    carried = self.run(op.regions[0], [np.asarray(i, x[0].dtype), *carried], values)
                return carried
            case "if":
                return self.run(op.regions[0 if x[0] else 1], [], values)
            case "while":
                while (state := self.run(op.regions[0], x, values))[0]:
                    x = self.run(op.regions[1], state[1:], values)
                return state[1:]
            case "call":
                return self.run(self.functions[op.text("callee")].regions[0], x, {})
            case "get_program_id" | "get_num_programs":
                sizes = self.program if name == "get_program_id" else self.grid
                return np.int32(sizes[op.number("axis")])
            case "make_range":
                return np.arange(op.number("start"), op.number("end"), dtype=np.int32)
            case "splat" | "broadcast":
                return np.broadcast_to(x[0], op.type[0])
            case "expand_dims" | "reshape":
                return x[0].reshape(op.type[0])
            case "trans":
                order = re.search(r"order = array<i32: (.*?)>", op.details)[1]
                return x[0].transpose([int(dim) for dim in order.split(", ")])
            case "addptr":
                return x[0] + x[1].astype(np.int64) * storage_of(op.type[1][8:]).itemsize
            case "bitcast":
                bits = packed(x[0], op.source[1]).view(storage_of(op.type[1]))
                return unpacked(bits, op.type[1])
            case "load":
                return self.load(op.type[1], *x)
            case "store":
                return self.store(op.source[1][8:-1], *x)
            case "atomic_rmw":
                return self.atomic(op, *x)
            case "make_tensor_descriptor":
                return tuple(x)
            case "descriptor_load":
                return self.load(op.type[1], *self.tile(op, values, *op.type, x[1:]))
            case "descriptor_store":
                shape, element = parse_type(op.signature[op.signature.rindex(", tensor<") + 2 :])
                pointers, mask = self.tile(op, values, shape, element, x[2:])
                return self.store(element, pointers, x[1], mask)
            case "reduce" | "scan":
                return self.fold(op, x, values)
            case "dot":
                return as_type(x[0].astype(np.float64) @ x[1].astype(np.float64) + x[2], op.type[1])
            case "extern_elementwise":
                return self.extern(op, x)
            case "elementwise_inline_asm":
                assert 'asm_string = "mov.' in op.details
                return x[0]
            case "barrier" | "assume" | "intr.assume":
                return None
        raise NotImplementedError(op.name)
