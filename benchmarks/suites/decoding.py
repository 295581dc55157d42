"""One step of a language model's decoding, with 1,024 tokens in a static cache of 2,048.

The floor is the weights and the filled part of the cache, read once.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import transformers as hf
from torch import Tensor, nn

from workload import Called, Target, Workload

FILLED, ROOM = 1024, 2048
PEERS = ("inductor:decoding",)

Linear = Callable[[int, int], nn.Module]


class Int8Linear(nn.Module):
    weight: Tensor
    scale: Tensor

    def __init__(self, source: int, width: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.randint(-127, 128, (width, source), dtype=torch.int8))
        self.register_buffer("scale", torch.full((width,), source**-0.5 / 127))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.to(x.dtype)) * self.scale


class Int4Linear(nn.Module):
    """Two weights to a byte, and a scale for each 128."""

    pairs: Tensor
    scale: Tensor

    def __init__(self, source: int, width: int) -> None:
        super().__init__()
        self.register_buffer("pairs", torch.randint(256, (width, source // 2), dtype=torch.uint8))
        self.register_buffer("scale", torch.full((width, source // 128, 1), source**-0.5 / 8))

    def forward(self, x: Tensor) -> Tensor:
        nibbles = torch.stack([self.pairs & 15, self.pairs >> 4], -1).view(len(self.pairs), -1, 128)
        return F.linear(x, ((nibbles.to(x.dtype) - 7.5) * self.scale).flatten(1))


def dense(source: int, width: int) -> nn.Module:
    return nn.Linear(source, width, bias=False)


class Layer(nn.Module):
    keys: Tensor
    values: Tensor

    def __init__(self, batch: int, width: int, hidden: int, linear: Linear, room: int) -> None:
        super().__init__()
        head = width // 32
        self.before, self.between = nn.RMSNorm(width), nn.RMSNorm(width)
        self.qkv, self.merge = linear(width, 48 * head), linear(width, width)
        self.gate, self.up = linear(width, hidden), linear(width, hidden)
        self.down = linear(hidden, width)
        self.register_buffer("keys", torch.randn(batch, 8, room, head))
        self.register_buffer("values", torch.randn(batch, 8, room, head))

    def forward(self, x: Tensor, at: Tensor, cos: Tensor, sin: Tensor, mask: Tensor) -> Tensor:
        heads = self.qkv(self.before(x)).unflatten(-1, (48, -1)).transpose(1, 2)
        q, k, v = heads.split([32, 8, 8], 1)
        q, k = (h * cos + torch.cat(h.chunk(2, -1)[::-1], -1) * sin for h in (q, k))
        self.keys[:, :, at], self.values[:, :, at] = k, v
        mixed = F.scaled_dot_product_attention(q, self.keys, self.values, mask, enable_gqa=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        h = self.between(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Decoder(nn.Module):
    cos: Tensor
    sin: Tensor

    def __init__(
        self,
        batch: int,
        vocab: int,
        width: int,
        hidden: int,
        depth: int,
        linear: Linear,
        room: int = ROOM,
    ) -> None:
        super().__init__()
        self.embed, self.norm = nn.Embedding(vocab, width), nn.RMSNorm(width)
        self.layers = nn.ModuleList(Layer(batch, width, hidden, linear, room) for _ in range(depth))
        self.unembed = linear(width, vocab)
        angles = torch.outer(torch.arange(room), 5e5 ** -torch.linspace(0, 1, width // 64))
        self.register_buffer("cos", torch.cat([angles.cos(), angles.cos()], -1))
        self.register_buffer("sin", torch.cat([-angles.sin(), angles.sin()], -1))

    def forward(self, tokens: Tensor, at: Tensor) -> Tensor:
        x, mask = self.embed(tokens), torch.arange(len(self.cos), device=at.device) <= at[:, None]
        for layer in self.layers:
            x = layer(x, at, self.cos[at], self.sin[at], mask)
        return self.unembed(self.norm(x))


def step(
    t: Target,
    batch: int,
    width: int,
    hidden: int,
    depth: int,
    linear: Linear = dense,
    vocab: int = 128256,
    room: int = ROOM,
) -> Workload:
    sizes = (t.pick(vocab, 1000), t.pick(width, 256), t.pick(hidden, 512), t.pick(depth, 2))
    net = t.place(Decoder(batch, *sizes, linear, room)).eval()

    def share(name: str) -> float:
        return FILLED / ROOM if name.endswith(("keys", "values")) else 1

    read = {n: x for n, x in net.state_dict().items() if n.startswith(("layers", "unembed"))}
    floor = int(sum(x.nbytes * share(name) for name, x in read.items()))
    args = (t.ids(1000, batch, 1), torch.tensor([room * FILLED // ROOM]))
    return Workload(net, args, floor_bytes=floor, peers=PEERS)


def decode_1b(t: Target) -> Workload:
    return step(t, 1, 2048, 8192, 16)


def decode_1b_batch16(t: Target) -> Workload:
    return step(t, 16, 2048, 8192, 16)


def decode_8b_int8(t: Target) -> Workload:
    """Both 8B models have a quarter of the layers and of the vocabulary."""
    return step(t, 1, 4096, 14336, 8, Int8Linear, 32064)


def decode_8b_int4(t: Target) -> Workload:
    return step(t, 1, 4096, 14336, 8, Int4Linear, 32064)


def library_step(t: Target, model: Any, batch: int) -> Workload:
    """transformers' own model and StaticCache. Each step first sets the cache's length back."""
    model = t.place(model).eval()
    cache = hf.StaticCache(model.config, ROOM)
    with torch.no_grad():
        model(t.ids(1000, batch, FILLED), past_key_values=cache, logits_to_keep=1)

    def call(m: nn.Module, tokens: Tensor, at: Tensor) -> Tensor:
        for layer in cache.layers:
            layer.cumulative_length.fill_(FILLED)
        return m(tokens, position_ids=at, past_key_values=cache).logits

    weights = [*model.model.layers.parameters(), model.lm_head.weight]
    floor = sum(w.nbytes for w in weights) + sum(layer.keys.nbytes for layer in cache.layers)
    args = (t.ids(1000, batch, 1), torch.full((batch, 1), FILLED))
    return Workload(Called(model, call), args, floor_bytes=floor, peers=PEERS)


def decode_qwen3_06b(t: Target) -> Workload:
    config = hf.Qwen3Config(
        hidden_size=1024,
        intermediate_size=3072,
        num_hidden_layers=t.pick(28, 2),
        num_attention_heads=16,
        num_key_value_heads=8,
        vocab_size=t.pick(151936, 1000),
    )
    return library_step(t, hf.Qwen3ForCausalLM(config), 1)


WORKLOADS = [decode_qwen3_06b, decode_1b, decode_1b_batch16, decode_8b_int8, decode_8b_int4]
