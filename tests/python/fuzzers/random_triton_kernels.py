"""Random Triton kernels that walk a matrix by tiles, some of them with a flaw."""

SOURCE = """\
import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x, out, flags, m, n, BM: tl.constexpr, BN: tl.constexpr):
    down, across = tl.cdiv(m, BM), tl.cdiv(n, BN)
    pid = tl.program_id(0)
{body}


def program(x, bias, flags):
    m, n = x.shape
    down, across = triton.cdiv(m, {bm}), triton.cdiv(n, {bn})
    source = x * bias
    out = {output}
    kernel[{grid}](source, out, flags, m, n, BM={bm}, BN={bn})
    return out - bias
"""

# Each gives the grid, and lines that set `i` and `j` to the place of a tile.
TILE_ORDERS = {
    "plane": ("(down, across)", ["i, j = pid, tl.program_id(1)"]),
    "far_axes": ("(across, 1, down)", ["i, j = tl.program_id(2), pid"]),
    "loop": ("(down,)", ["i = pid", "for j in range(across):"]),
    "backwards": ("(down,)", ["i = down - 1 - pid", "for j in range(across - 1, -1, -1):"]),
    "strided": (
        "(2, 3)",
        [
            "for i in range(pid, down, 2):",
            "for j in range(tl.program_id(1), across, tl.num_programs(1)):",
        ],
    ),
    "shares": (
        "(3,)",
        [
            "share = tl.cdiv(down, 3)",
            "for i in range(pid * share, min((pid + 1) * share, down)):",
            "for j in range(across):",
        ],
    ),
    "flat": ("(down * across,)", ["t = pid"]),
    "persistent": ("(3,)", ["for t in range(pid, down * across, 3):"]),
    "spare_programs": ("(down * across + 2,)", ["if pid >= down * across: return", "t = pid"]),
    "guarded": ("(down * across + 2,)", ["t = pid", "if t < down * across:"]),
}
# For the orders that only count the tiles.
FROM_COUNT = [
    ["i, j = t // across, t % across"],
    ["j, i = t // down, t % down"],
    ["i = t // across", "j = t - i * across"],
    ["i, j = tl.swizzle2d(t // across, t % across, down, across, 2)"],
    [
        "first = t // (3 * across) * 3",
        "height = tl.minimum(down - first, 3)",
        "i, j = first + t % height, t % (3 * across) // height",
    ],
]
# Each sets `r` and `c` to the rows and the columns of the tile's lanes.
LANES = [
    ["r, c = i * BM + tl.arange(0, BM)[:, None], j * BN + tl.arange(0, BN)[None, :]"],
    ["r, c = i * BM + tl.arange(0, BM)[None, :], j * BN + tl.arange(0, BN)[:, None]"],
    ["flat = tl.arange(0, BM * BN)", "r, c = i * BM + flat // BN, j * BN + flat % BN"],
    [
        "flat = tl.arange(0, BM * BN).reshape(BN, BM).T",
        "r, c = i * BM + flat % BM, j * BN + flat // BM",
    ],
    [
        "r = tl.cast(i, tl.int64) * BM + tl.arange(0, BM)[:, None]",
        "c = j * BN + (BN - 1 - tl.arange(0, BN))[None, :]",
    ],
]
FLAWS = [
    "live &= c < n - 1",
    "live &= r > 0",
    "live &= (r + c) % 3 != 1",
    "live &= (r < 3) | (c < 3)",
    "live &= tl.load(flags) > 0",
    "c = c // 2 * 2",
    "c = tl.where(c < 3, 0, c)",
    "c = tl.minimum(c, n - 2)",
    "c = (c + 3) % n",
    "c = c * 2 % n",
    "c = (c - 3) % n * ((c - 3) % n > 0)",
    "c = tl.abs(c * 1103515245) % n",
    "c = (c * 268435456 >> 28 & 7) % n",
    "c = c ^ (c & 1)",
    "r = r * tl.load(flags)",
    "r = r - (r - 2) // 4 * (r < 2)",
]
STORES = [
    ["tl.store(out + r * n + c, value, mask=live)"],
    ["tl.store(out + c * m + r, value, mask=live)"],
    ["tl.store(out + (m * n - 1) - r * n - c, value, mask=live)"],
    [
        "tl.store(out + r * n + c, value, mask=live & (r < 2))",
        "tl.store(out + r * n + c, -value, mask=live & (r >= 2))",
    ],
]


class RandomKernel:
    """`is_regular` says that its stores are of a kind whose coverage must be proved."""

    def __init__(self, random):
        grid, lines = TILE_ORDERS[random.choice(list(TILE_ORDERS))]
        if any("t = pid" in line or "for t" in line for line in lines):
            lines = lines + random.choice(FROM_COUNT)
        lanes, stores = random.choice(LANES), random.choice(STORES)
        flaws = random.sample(FLAWS, random.choice([0, 0, 1, 2]))
        # Two lanes that store to one element must agree, so the flaws come before the load.
        lines = [*lines, *lanes, "live = (r < m) & (c < n)", *flaws]
        lines += ["value = tl.load(x + r * n + c, mask=live) * 2", *stores]
        self.is_regular = not flaws and len(stores) == 1
        body, depth = [], 1
        for line in lines:
            body.append("    " * depth + line)
            depth += line.endswith(":")
        is_in_place = not flaws and stores is STORES[0] and random.random() < 0.5
        self.source = SOURCE.format(
            body="\n".join(body),
            grid=grid,
            output="source" if is_in_place else "torch.full_like(x, 7)",
            bm=random.choice([2, 4, 8]),
            bn=random.choice([4, 8, 16]),
        )
        sizes = [5, 8, 13, 16, 19, 24, 32, 37]
        self.shape, *self.other_shapes = (tuple(random.sample(sizes, 2)) for _ in range(3))
