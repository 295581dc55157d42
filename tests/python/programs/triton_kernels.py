"""Triton kernels in the styles that users write, with functions that launch them."""

import torch
import triton
import triton.language as tl


@triton.jit
def copy_kernel(x, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < count), mask=at < count)


def copied(x):
    out = torch.empty_like(x)
    copy_kernel[(triton.cdiv(x.numel(), 64),)](x, out, x.numel(), BLOCK=64)
    return out


@triton.jit
def scale_kernel(x, factor, count, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, mask=at < count) * factor, mask=at < count)


def scale_(x, factor=3.0):
    scale_kernel[(triton.cdiv(x.numel(), 64),)](x, factor, x.numel(), BLOCK=64)
    return x


@triton.jit
def rows_kernel(x, out, x_stride, out_stride, width, WIDE: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, WIDE)
    values = tl.load(x + row * x_stride + columns, mask=columns < width, other=-1.0).to(tl.float32)
    tl.store(out + row * out_stride + columns, values - tl.max(values), mask=columns < width)


def below_peak(x, out=None, wide=64):
    out = x.new_empty(x.shape) if out is None else out
    rows_kernel[(x.shape[0],)](x, out, x.stride(0), out.stride(0), x.shape[1], WIDE=wide)
    return out


@triton.jit
def norm_kernel(x, out, scales, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    x += row * width
    out += row * width
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(x + columns, mask=columns < width, other=0.0).to(tl.float32)
        squares += values * values
    scale = 1 / tl.sqrt(tl.sum(squares) / width + 1e-5)
    tl.store(scales + row, scale)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(x + columns, mask=columns < width, other=0.0)
        tl.store(out + columns, values * scale, mask=columns < width)


def normed(x, block=32):
    out, scales = torch.empty_like(x), x.new_empty(x.shape[0], dtype=torch.float32)
    norm_kernel[(x.shape[0],)](x, out, scales, x.shape[1], BLOCK=block)
    return out, scales


@triton.jit
def matmul_kernel(a, b, out, m, n, k, TILE: tl.constexpr, BAND: tl.constexpr):
    """Persistent, in bands of which the last may be lower, with rows that wrap at the edge."""
    down, across = tl.cdiv(m, TILE), tl.cdiv(n, TILE)
    for tile in range(tl.program_id(0), down * across, tl.num_programs(0)):
        first = tile // (BAND * across) * BAND
        height = min(down - first, BAND)
        place = tile % (BAND * across)
        lanes = tl.arange(0, TILE)
        rows = (first + place % height) * TILE + lanes
        columns = place // height * TILE + lanes
        left = a + (rows % m)[:, None] * k + lanes[None, :]
        right = b + lanes[:, None] * n + (columns % n)[None, :]
        total = tl.zeros((TILE, TILE), tl.float32)
        for step in range(tl.cdiv(k, TILE)):
            rest = k - step * TILE
            total += tl.dot(
                tl.load(left, mask=lanes[None, :] < rest, other=0.0),
                tl.load(right, mask=lanes[:, None] < rest, other=0.0),
                input_precision="ieee",
            )
            left += TILE
            right += TILE * n
        inside = (rows[:, None] < m) & (columns[None, :] < n)
        tl.store(out + rows[:, None] * n + columns[None, :], total, mask=inside)


def matmul(a, b, programs=3, tile=16):
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    matmul_kernel[(programs,)](a, b, out, m, n, k, TILE=tile, BAND=2)
    return out


@triton.jit
def rotate_kernel(x, out, HALF: tl.constexpr):
    at = tl.program_id(0) * 2 * HALF + tl.arange(0, HALF)
    low, high = tl.load(x + at), tl.load(x + at + HALF)
    tl.store(out + at, low - high)
    tl.store(out + at + HALF, low + high)


def rotated(x, out=None):
    out = torch.empty_like(x) if out is None else out
    rotate_kernel[(x.shape[0],)](x, out, HALF=x.shape[1] // 2)
    return out


@triton.jit
def pair_kernel(x, first, second, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at)
    tl.store(first + at, values + 1)
    tl.store(second + at, values * 2)


def pair(x, first=None, second=None):
    first = torch.empty_like(x) if first is None else first
    second = torch.empty_like(x) if second is None else second
    pair_kernel[(x.numel() // 16,)](x, first, second, BLOCK=16)
    return first, second


@triton.jit
def block_pointer_kernel(x, out, m, n, TILE: tl.constexpr):
    top = tl.program_id(0) * TILE
    source = tl.make_block_ptr(x, (m, n), (n, 1), (top, 0), (TILE, TILE), (1, 0))
    target = tl.make_block_ptr(out, (n, m), (m, 1), (0, top), (TILE, TILE), (1, 0))
    for _ in range(0, n, TILE):
        tile = tl.load(source, boundary_check=(0, 1), padding_option="zero")
        tl.store(target, tile.T, boundary_check=(0, 1))
        source = tl.advance(source, (0, TILE))
        target = tl.advance(target, (TILE, 0))


def transposed(x):
    out = x.new_empty(x.shape[1], x.shape[0])
    block_pointer_kernel[(triton.cdiv(x.shape[0], 16),)](x, out, *x.shape, TILE=16)
    return out


@triton.jit
def double_tile(source, target, TILE: tl.constexpr):
    corner = [tl.program_id(0) * TILE, tl.program_id(1) * TILE]
    target.store(corner, 2 * source.load(corner))


@triton.jit
def descriptor_kernel(x, out, m, n, TILE: tl.constexpr):
    source = tl.make_tensor_descriptor(x, [m, n], [n, 1], [TILE, TILE])
    target = tl.make_tensor_descriptor(out, [m, n], [n, 1], [TILE, TILE])
    double_tile(source, target, TILE)


def tiles_of(x):
    return triton.cdiv(x.shape[0], 16), triton.cdiv(x.shape[1], 16)


@triton.jit(noinline=True)
def put(target, at, value):
    tl.store(target + at, value)


@triton.jit
def helper_kernel(x, out):
    put(out, tl.program_id(0), tl.load(x + tl.program_id(0)) + 1)


@triton.jit
def gather_kernel(x, places, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + tl.load(places + at)))


@triton.jit
def either_kernel(x, even, odd, BLOCK: tl.constexpr):
    at = tl.program_id(0) // 2 * BLOCK + tl.arange(0, BLOCK)
    target = even if tl.program_id(0) % 2 == 0 else odd
    tl.store(target + at, tl.load(x + at) + tl.program_id(0))


@triton.jit
def assembly_kernel(x, out, BLOCK: tl.constexpr):
    """PyTorch takes all its arguments for written, because of the impure assembly."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    same = tl.inline_asm_elementwise(
        "mov.b32 $0, $1;", "=f,f", [tl.load(x + at)], tl.float32, is_pure=False, pack=1
    )
    tl.store(out + at, same)


@triton.jit
def running_kernel(x, count, BLOCK: tl.constexpr):
    """Each trip reads what the one before has written."""
    lanes = tl.arange(0, BLOCK)
    for start in range(0, count, BLOCK):
        before = tl.load(x + start - BLOCK + lanes, mask=start > 0, other=0.0)
        tl.store(x + start + lanes, before + tl.load(x + start + lanes))
        tl.debug_barrier()
