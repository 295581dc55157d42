"""Models as people run them: autocast, padding masks, library code unchanged. Weights are random.

Transformers keep their published widths and have few layers, so that the peer compiles quickly.
Dropout is off, so that results can be compared. Needs transformers, timm, torchvision and peft.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
import transformers as hf
from torch import Tensor, nn

from workload import Called, Target, Workload


def without_dropout(model: nn.Module) -> nn.Module:
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        for owner in (module, getattr(module, "config", module)):
            for name, value in list(vars(owner).items()):
                if isinstance(value, float) and ("dropout" in name or "layerdrop" in name):
                    setattr(owner, name, 0.0)
    return model


def training(model: nn.Module, call: Callable[..., Any], *args: Any, amp: bool = True) -> Workload:
    return Workload(Called(without_dropout(model).train(), call, amp), args, True, fullgraph=False)


def serving(t: Target, model: nn.Module, call: Callable[..., Any], *args: Any) -> Workload:
    return Workload(Called(t.place(model).eval(), call), args, fullgraph=False)


def padded(t: Target, vocab: int, batch: int, length: int) -> tuple[Tensor, Tensor]:
    batch, length = t.pick(batch, 2), t.pick(length, 64)
    lengths = torch.randint(length // 2, length + 1, (batch, 1))
    return t.ids(vocab, batch, length), (torch.arange(length) < lengths).long()


def masked_loss(model: nn.Module, tokens: Tensor, mask: Tensor) -> Tensor:
    return model(input_ids=tokens, attention_mask=mask, labels=tokens).loss


def causal_loss(model: nn.Module, tokens: Tensor) -> Tensor:
    return model(input_ids=tokens, labels=tokens, use_cache=False).loss


def plain(model: nn.Module, *args: Tensor) -> Tensor:
    return model(*args)


def image_training(t: Target, name: str, batch: int, **settings: Any) -> Workload:
    import timm

    model = timm.create_model(name, **settings).to(memory_format=torch.channels_last)
    images = torch.randn(t.pick(batch, 2), 224, 224, 3).permute(0, 3, 1, 2)

    def loss(m: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(m(x), y, label_smoothing=0.1)

    return training(model, loss, images, t.ids(1000, len(images)))


def image_serving(t: Target, name: str, batch: int) -> Workload:
    import timm

    return serving(t, timm.create_model(name), plain, t.randn(t.pick(batch, 1), 3, 224, 224))


def bert_train(t: Target) -> Workload:
    model = hf.BertForMaskedLM(hf.BertConfig(num_hidden_layers=t.pick(6, 1)))
    return training(model, masked_loss, *padded(t, 30522, 16, 512))


def t5_train(t: Target) -> Workload:
    config = hf.T5Config(
        d_model=768,
        d_ff=2048,
        num_heads=12,
        num_layers=t.pick(3, 1),
        feed_forward_proj="gated-gelu",
        decoder_start_token_id=0,
        use_cache=False,
    )
    return training(hf.T5ForConditionalGeneration(config), masked_loss, *padded(t, 32128, 8, 512))


def gemma2_train(t: Target) -> Workload:
    config = hf.Gemma2Config(
        hidden_size=1152,
        intermediate_size=6912,
        num_hidden_layers=t.pick(4, 2),
        vocab_size=t.pick(256000, 4000),
        sliding_window=512,
        attn_implementation="eager",
    )
    tokens = t.ids(4000, 1, t.pick(2048, 64))
    return training(t.place(hf.Gemma2ForCausalLM(config)), causal_loss, tokens, amp=False)


def qwen3_moe_train(t: Target) -> Workload:
    config = hf.Qwen3MoeConfig(
        hidden_size=t.pick(2048, 256),
        num_hidden_layers=2,
        num_experts=32,
        num_experts_per_tok=4,
        vocab_size=32000,
    )
    tokens = t.ids(32000, t.pick(4, 1), t.pick(2048, 64))
    return training(t.place(hf.Qwen3MoeForCausalLM(config)), causal_loss, tokens, amp=False)


def llama_lora_train(t: Target) -> Workload:
    import peft

    config = hf.LlamaConfig(
        hidden_size=t.pick(2048, 256),
        intermediate_size=t.pick(8192, 512),
        num_hidden_layers=3,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=t.pick(128256, 4000),
    )
    adapters = peft.LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(t.place(hf.LlamaForCausalLM(config)), adapters)

    def call(m: nn.Module, x: Tensor, mask: Tensor) -> Tensor:
        return m(input_ids=x, attention_mask=mask, labels=x, use_cache=False).loss

    return training(model, call, *padded(t, 4000, 4, 1024))


def whisper_train(t: Target) -> Workload:
    layers = t.pick(3, 1)
    config = hf.WhisperConfig(
        d_model=768,
        encoder_layers=layers,
        decoder_layers=layers,
        encoder_attention_heads=12,
        decoder_attention_heads=12,
        encoder_ffn_dim=3072,
        decoder_ffn_dim=3072,
        use_cache=False,
    )
    batch = t.pick(8, 1)

    def call(m: nn.Module, sound: Tensor, text: Tensor) -> Tensor:
        return m(input_features=sound, labels=text).loss

    model = hf.WhisperForConditionalGeneration(config)
    return training(model, call, torch.randn(batch, 80, 3000), t.ids(50000, batch, 100))


def modernbert_infer(t: Target) -> Workload:
    model = hf.ModernBertModel(hf.ModernBertConfig(num_hidden_layers=t.pick(6, 3)))

    def call(m: nn.Module, x: Tensor, mask: Tensor) -> Tensor:
        return m(input_ids=x, attention_mask=mask).last_hidden_state * mask[..., None]

    return serving(t, model, call, *padded(t, 50000, 8, 2048))


def mamba2_train(t: Target) -> Workload:
    config = hf.Mamba2Config(
        hidden_size=768, num_heads=24, num_hidden_layers=t.pick(2, 1), n_groups=1, chunk_size=64
    )
    return training(hf.Mamba2ForCausalLM(config), causal_loss, t.ids(32000, 1, t.pick(2048, 64)))


def vit_train(t: Target) -> Workload:
    return image_training(t, "vit_base_patch16_224", 64, depth=t.pick(6, 1))


def swin_train(t: Target) -> Workload:
    return image_training(
        t, "swin_tiny_patch4_window7_224", 48, depths=(2, 2, 2, 2), drop_path_rate=0
    )


def efficientnet_train(t: Target) -> Workload:
    return image_training(t, "efficientnet_b0", 64)


def mobilenet_infer(t: Target) -> Workload:
    return image_serving(t, "mobilenetv3_large_100", 256)


def resnet50_infer(t: Target) -> Workload:
    return image_serving(t, "resnet50", 128)


class DitBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.modulate = heads, nn.Linear(width, 6 * width)
        self.qkv, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, step: Tensor) -> Tensor:
        m = self.modulate(F.silu(step))[:, None].chunk(6, -1)
        h = F.layer_norm(x, x.shape[-1:]) * (1 + m[0]) + m[1]
        q, k, v = self.qkv(h).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + m[2] * self.merge(
            F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        )
        h = F.layer_norm(x, x.shape[-1:]) * (1 + m[3]) + m[4]
        return x + m[5] * self.down(F.gelu(self.up(h), approximate="tanh"))


def dit_train(t: Target) -> Workload:
    def call(blocks: nn.ModuleList, x: Tensor, step: Tensor) -> Tensor:
        for block in blocks:
            x = block(x, step)
        return x

    blocks, batch = nn.ModuleList(DitBlock(1152, 16) for _ in range(t.pick(4, 1))), t.pick(64, 1)
    return training(blocks, call, torch.randn(batch, 256, 1152), torch.randn(batch, 1152))


class UpBlock(nn.Module):
    def __init__(self, source: int, width: int) -> None:
        super().__init__()
        self.skip = nn.Conv2d(source, width, 1)
        self.body = nn.Sequential(
            nn.GroupNorm(32, source),
            nn.SiLU(),
            nn.Conv2d(source, width, 3, padding=1),
            nn.GroupNorm(32, width),
            nn.SiLU(),
            nn.Conv2d(width, width, 3, padding=1),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = F.interpolate(x, scale_factor=2.0)
        return self.skip(x) + self.body(x)


def image_decoder_infer(t: Target) -> Workload:
    model = nn.Sequential(
        nn.Conv2d(4, 512, 3, padding=1),
        UpBlock(512, 512),
        UpBlock(512, 256),
        UpBlock(256, 128),
        nn.GroupNorm(32, 128),
        nn.SiLU(),
        nn.Conv2d(128, 3, 3, padding=1),
    )
    side = t.pick(64, 8)
    return serving(t, model, plain, t.randn(t.pick(4, 1), 4, side, side))


def recommender_train(t: Target) -> Workload:
    def mlp(*widths: int) -> nn.Module:
        pairs = pairwise(widths)
        return nn.Sequential(*(m for a, b in pairs for m in (nn.Linear(a, b), nn.ReLU())))[:-1]

    def call(m: Any, dense: Tensor, ids: Tensor, y: Tensor) -> Any:
        bottom = m["bottom"](dense)
        features = torch.stack([bottom, *(bag(ids[i]) for i, bag in enumerate(m["bags"]))], 1)
        row, column = torch.tril_indices(17, 17, -1, device=dense.device)
        crossed = (features @ features.mT)[:, row, column]
        logits = m["top"](torch.cat([bottom, crossed], 1))[:, 0]
        return F.binary_cross_entropy_with_logits(logits.float(), y)

    batch = t.pick(16384, 64)
    bags = nn.ModuleList(nn.EmbeddingBag(20000, 64, mode="mean") for _ in range(16))
    model = nn.ModuleDict({"bags": bags, "bottom": mlp(13, 512, 64), "top": mlp(200, 512, 256, 1)})
    clicks = torch.rand(batch).round()
    return training(model, call, torch.randn(batch, 13), t.ids(20000, 16, batch, 8), clicks)


class GraphAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project, self.score = nn.Linear(128, 128), nn.Parameter(torch.randn(2, 1, 4, 32) / 8)

    def forward(self, x: Tensor, source: Tensor, target: Tensor) -> Tensor:
        h = self.project(x).view(-1, 4, 32)
        out, into = (h * self.score).sum(-1)
        e = F.leaky_relu(out[source] + into[target], 0.2)
        index = target[:, None].expand_as(e)
        top = torch.zeros_like(out).scatter_reduce(0, index, e.detach(), "amax", include_self=False)
        e = (e - top[target]).exp()
        weight = e / torch.zeros_like(out).index_add(0, target, e)[target]
        return F.elu(
            torch.zeros_like(h).index_add(0, target, h[source] * weight[..., None])
        ).flatten(1)


def graph_attention_train(t: Target) -> Workload:
    def call(layers: nn.ModuleList, x: Tensor, edges: Tensor) -> Tensor:
        for layer in layers:
            x = layer(x, edges[0], edges[1])
        return x

    nodes, layers = t.rows(100000), nn.ModuleList(GraphAttention() for _ in range(2))
    return training(layers, call, torch.randn(nodes, 128), t.ids(nodes, 2, 10 * nodes), amp=False)


WORKLOADS = [
    efficientnet_train,
    swin_train,
    t5_train,
    whisper_train,
    llama_lora_train,
    gemma2_train,
    mamba2_train,
    qwen3_moe_train,
    bert_train,
    vit_train,
    dit_train,
    modernbert_infer,
    mobilenet_infer,
    resnet50_infer,
    image_decoder_infer,
    recommender_train,
    graph_attention_train,
]
