"""Random attention, judged by float64: python -m fuzzers.attention --programs 2000"""

import argparse
import functools
import multiprocessing
import os
import random
import sys
import tempfile
from dataclasses import dataclass
from unittest import mock

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention import flex_attention as flex

from harness import engines
from harness.attention import check_attention, dense, tile_programs

# Each takes a score's coordinates, and the tensors of a Program.
MASKS = {
    "causal": lambda b, h, i, j, t: i >= j,
    "strict": lambda b, h, i, j, t: i > j,
    "window": lambda b, h, i, j, t: (i - j).abs() <= 70,
    "prefix": lambda b, h, i, j, t: (j < 80) | (j <= i),
    "lengths": lambda b, h, i, j, t: j < t["lengths"][b],
    "left padding": lambda b, h, i, j, t: j >= t["lengths"][b] // 2,
    "documents": lambda b, h, i, j, t: t["documents"][i] == t["documents"][j],
    "chunks": lambda b, h, i, j, t: i // 96 == j // 96,
    "by head": lambda b, h, i, j, t: i - j < 64 * (h + 1),
    "table": lambda b, h, i, j, t: t["table"][i, j],
}
MODIFICATIONS = {
    "cap": lambda s, b, h, i, j, t: 3 * torch.tanh(s / 3),
    "slopes": lambda s, b, h, i, j, t: s + (t["slopes"][h] * (j - i) / 64).to(s.dtype),
    "bias": lambda s, b, h, i, j, t: s + t["bias"][h, i, j],
    "distances": lambda s, b, h, i, j, t: s + t["distances"][(i - j).clamp(-20, 19) + 20],
    "keys": lambda s, b, h, i, j, t: s + t["keys"][b, j],
    "squared": lambda s, b, h, i, j, t: s * s / 8,
}
ADDITIVE = ("slopes", "bias", "distances", "keys")


def coordinates(sizes, device):
    return [
        torch.arange(n, device=device).view(-1, *[1] * (3 - dim)) for dim, n in enumerate(sizes)
    ]


@dataclass
class Program:
    way: str
    dtype: torch.dtype
    sizes: tuple  # Those of the scores.
    group: int
    widths: tuple
    layout: str
    masks: list
    modifications: list
    masking: str
    low: float
    trains: bool
    learns: bool

    @staticmethod
    def draw(seed, longest):
        pick = random.Random(seed)
        way = pick.choice(["written", "written", "scaled dot product", "flex"])
        dtype = pick.choice([torch.bfloat16, torch.bfloat16, torch.float16, torch.float32])
        keys = pick.choice(
            [pick.randint(2, 70), pick.randint(2, longest), pick.choice([64, 128, 192, 256])]
        )
        queries = pick.choice([keys, keys, pick.randint(1, longest), pick.randint(1, 4)])
        keys += 600 * (queries <= 4 and seed % 3 == 0)  # So many keys are split.
        group = pick.choice([1, 1, 2])
        width = pick.choice([8, 16, 16, 20, 32, 32, 64, 72, 80, 96, 128, 160, 256])
        usable = list(MODIFICATIONS) if way != "scaled dot product" else ADDITIVE
        return Program(
            way,
            dtype,
            (pick.randint(1, 3 if width <= 32 else 1), group * pick.randint(1, 2), queries, keys),
            group,
            (width, pick.choice([width, width, 16, 48])),
            pick.choice(["contiguous", "heads inside", "offset", "transposed"]),
            pick.sample(list(MASKS), pick.randint(0, 2)),
            pick.sample(usable, pick.choice([0, 0, 1, 1, 2])),
            pick.choice(["fill", "add", "given"]),
            pick.choice([-torch.inf, torch.finfo(dtype).min]),
            pick.random() < 0.7,
            pick.random() < 0.5,
        )

    def operand(self, heads, length, width):
        batch = self.sizes[0]
        x = {
            "contiguous": lambda: torch.randn(batch, heads, length, width),
            "heads inside": lambda: torch.randn(batch, length, heads, width).transpose(1, 2),
            "offset": lambda: torch.randn(batch, heads, length, width + 3),
            "transposed": lambda: torch.randn(batch, heads, width, length).mT,
        }[self.layout]()
        return x.to(self.dtype)[..., -width:].requires_grad_(self.trains)

    def arguments(self):
        batch, heads, queries, keys = self.sizes
        longer, shared = max(queries, keys), heads // self.group
        learned = {
            "slopes": (heads,),
            "bias": (heads, queries, keys),
            "distances": (40,),
            "keys": (batch, keys),
        }
        coarse = torch.rand(queries // 50 + 1, keys // 50 + 1) < 0.6
        t = {
            "lengths": torch.randint(0, keys + 1, (batch,)),
            "documents": (torch.rand(longer) < 0.01).cumsum(0),
            "table": coarse.repeat_interleave(50, 0)
            .repeat_interleave(50, 1)[:queries, :keys]
            .clone(),
            **{
                name: torch.randn(shape).to(self.dtype).requires_grad_(self.trains and self.learns)
                for name, shape in learned.items()
                if name in self.modifications
            },
        }
        t["given"] = self.as_addend(self.keeps(*coordinates(self.sizes, "cpu"), t), self.dtype)
        q, k = (
            self.operand(heads, queries, self.widths[0]),
            self.operand(shared, keys, self.widths[0]),
        )
        return q, k, self.operand(shared, keys, self.widths[1]), t

    def keeps(self, b, h, i, j, t):
        kept = j >= 0
        for name in self.masks:
            kept = kept & MASKS[name](b, h, i, j, t)
        return kept

    def modify(self, score, b, h, i, j, t):
        for name in self.modifications:
            score = MODIFICATIONS[name](score, b, h, i, j, t)
        return score

    def as_addend(self, kept, dtype):
        return torch.zeros_like(kept, dtype=dtype).masked_fill(~kept, self.low)

    def addend(self, at, t, dtype):
        return t["given"] if self.masking == "given" else self.as_addend(self.keeps(*at, t), dtype)

    def written(self, q, k, v, t):
        at = coordinates(self.sizes, q.device)
        k, v = (x.repeat_interleave(self.group, 1) for x in (k, v))
        scores = self.modify(q @ k.mT * self.widths[0] ** -0.5, *at, t)
        if self.masks and self.masking == "fill":
            scores = scores.masked_fill(~self.keeps(*at, t), self.low)
        elif self.masks:
            scores = scores + self.addend(at, t, q.dtype)
        return scores.softmax(-1) @ v

    def scaled_dot_product(self, q, k, v, t):
        at = coordinates(self.sizes, q.device)
        mask = self.keeps(*at, t) if self.masking == "fill" else self.addend(at, t, q.dtype)
        if self.modifications:
            mask = self.modify(self.addend(at, t, q.dtype), *at, t)
        mask = mask if self.masks or self.modifications else None
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=self.group > 1)

    def on_copies(self, q, k, v, t):
        return self.scaled_dot_product(q.clone(), k.clone(), v.clone(), t)

    def unfused(self, *args):
        """PyTorch's fused kernels give wrong gradients for a row under the lowest number."""
        with sdpa_kernel(SDPBackend.MATH):
            return self.scaled_dot_product(*args)

    def check(self, engine):
        args = self.arguments()
        # The ratio of two rounding errors is noise, so a tiny gradient takes many inputs.
        is_noisy = (
            engine == "cuda" and "slopes" in self.modifications and self.trains and self.learns
        )
        more = [(*self.arguments()[:3], args[3]) for _ in range(31 * is_noisy)]
        judge = functools.partial(check_attention, engine, more=more, pools=True)
        if self.way == "written":
            return judge(self.written, *args)
        if self.way != "flex":
            # On a GPU, eager's kernels fail on operands that start unaligned.
            eager = self.on_copies if engine == "cuda" and self.layout == "offset" else None
            return judge(self.scaled_dot_product, *args, eager=eager, exact=self.unfused)
        device = engines.device_of(engine)
        held = {name: x.detach().to(device) for name, x in args[3].items()}
        side = 64 if self.masking == "fill" else 128
        blocks = flex.create_block_mask(
            lambda b, h, i, j: self.keeps(b, h, i, j, held), *self.sizes, device, side
        )

        def fn(q, k, v, t):
            def modify(score, b, h, i, j):
                return self.modify(score, b, h, i, j, t)

            return flex.flex_attention(q, k, v, modify, blocks, enable_gqa=True)

        with mock.patch.object(flex, "_validate_device", lambda *_: None):
            return judge(fn, *args, exact=dense(self.modify, self.keeps))


def check_seed(seed, engine=None):
    """Gives how many tile programs it had."""
    engine = engine or (
        "cuda"
        if torch.cuda.is_available()
        else ("hosted-sm90", "hosted-sm80", "hosted-sm90", "cpu")[seed % 4]
    )
    torch.compiler.reset()
    torch.manual_seed(seed)
    return len(tile_programs(Program.draw(seed, longest_for(engine)).check(engine)))


def longest_for(engine):
    return 1100 if engine == "cuda" else 270


def outcome_in(seed, cache):
    os.environ["FUSEWIRE_CACHE_DIR"] = cache
    try:
        return "generated" if check_seed(seed) else "left to the library"
    except Exception as error:
        print(f"seed {seed}:", " ".join(str(error).split())[:400], flush=True)
        return "failed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with (
        tempfile.TemporaryDirectory() as cache,
        multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool,
    ):
        seeds = range(options.seed, options.seed + options.programs)
        outcomes = pool.starmap(outcome_in, [(seed, cache) for seed in seeds], chunksize=1)
    print(
        ", ".join(
            f"{outcomes.count(kind)} {kind}"
            for kind in ("generated", "left to the library", "failed")
        )
    )
    return int("failed" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
