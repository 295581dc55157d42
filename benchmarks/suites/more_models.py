"""Ten models of other families than those in zoo.py, built and called in the same way."""

import torch
import torch.nn.functional as F
import transformers as hf
from torch import Tensor, nn

from suites.zoo import causal_loss, image_serving, image_training, masked_loss, padded, training
from workload import Target, Workload


def convnext_train(t: Target) -> Workload:
    return image_training(t, "convnext_tiny", 64, depths=(2, 2, 3, 2))


def regnet_train(t: Target) -> Workload:
    return image_training(t, "regnety_008", 64)


def mixer_train(t: Target) -> Workload:
    return image_training(t, "mixer_s16_224", 128)


def densenet_infer(t: Target) -> Workload:
    return image_serving(t, "densenet121", 64)


def mobilevit_infer(t: Target) -> Workload:
    return image_serving(t, "mobilevit_s", 64)


def deberta_train(t: Target) -> Workload:
    config = hf.DebertaV2Config(
        vocab_size=32000,
        hidden_size=768,
        num_hidden_layers=t.pick(3, 1),
        num_attention_heads=12,
        intermediate_size=3072,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
    )
    return training(hf.DebertaV2ForMaskedLM(config), masked_loss, *padded(t, 32000, 8, 512))


def neox_train(t: Target) -> Workload:
    config = hf.GPTNeoXConfig(
        hidden_size=1024,
        num_hidden_layers=t.pick(4, 1),
        num_attention_heads=16,
        intermediate_size=4096,
    )
    tokens = t.ids(50000, t.pick(4, 1), t.pick(2048, 64))
    return training(hf.GPTNeoXForCausalLM(config), causal_loss, tokens)


def wav2vec2_train(t: Target) -> Workload:
    def call(m: nn.Module, sound: Tensor) -> Tensor:
        return m(sound).last_hidden_state

    config = hf.Wav2Vec2Config(num_hidden_layers=t.pick(3, 1), apply_spec_augment=False)
    return training(hf.Wav2Vec2Model(config), call, torch.randn(t.pick(8, 1), t.pick(160000, 8000)))


def segformer_train(t: Target) -> Workload:
    def call(m: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(F.interpolate(m(x).logits, x.shape[-2:], mode="bilinear"), y)

    config = hf.SegformerConfig(num_labels=19, drop_path_rate=0.0, depths=[1, 1, 2, 1])
    batch, side = t.pick(16, 2), t.pick(512, 64)
    model = hf.SegformerForSemanticSegmentation(config)
    return training(model, call, torch.randn(batch, 3, side, side), t.ids(19, batch, side, side))


def clip_train(t: Target) -> Workload:
    def call(m: nn.Module, images: Tensor, texts: Tensor) -> Tensor:
        return m(input_ids=texts, pixel_values=images, return_loss=True).loss

    depth, batch = {"num_hidden_layers": t.pick(3, 1)}, t.pick(256, 2)
    model = hf.CLIPModel(hf.CLIPConfig(text_config=depth, vision_config=depth))
    return training(model, call, torch.randn(batch, 3, 224, 224), t.ids(49408, batch, 77))


WORKLOADS = [
    regnet_train,
    densenet_infer,
    mobilevit_infer,
    segformer_train,
    convnext_train,
    deberta_train,
    wav2vec2_train,
    clip_train,
    mixer_train,
    neox_train,
]
