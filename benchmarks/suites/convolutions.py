"""Convolutions of real networks, with their backward. The peer is eager."""

from functools import partial

from torch import nn

from suites.layer_table import Layers

WORKLOADS = Layers()


def dense(name: str, source: int, width: int, size: int, stride: int, side: int) -> None:
    make = partial(nn.Conv2d, source, width, size, stride, (size - stride + 1) // 2)
    WORKLOADS.module(f"image_{name}", make, (64, source, side, side))


def depthwise(name: str, width: int, size: int, stride: int, side: int) -> None:
    make = partial(nn.Conv2d, width, width, size, stride, size // 2, groups=width)
    WORKLOADS.module(f"image_depthwise_{name}", make, (64, width, side, side))


dense("expand", 64, 256, 1, 1, 56)
dense("project", 1024, 256, 1, 1, 14)
dense("shortcut", 256, 512, 1, 2, 56)
dense("classes", 256, 19, 1, 1, 64)
dense("3x3", 128, 128, 3, 1, 28)
dense("3x3_strided", 256, 256, 3, 2, 28)
dense("stem", 3, 64, 7, 2, 224)
dense("patches_of_4", 3, 96, 4, 4, 224)
dense("patches_of_16", 3, 768, 16, 16, 224)
WORKLOADS.module("image_grouped", partial(nn.Conv2d, 256, 256, 3, 1, 1, 1, 32), (64, 256, 28, 28))
WORKLOADS.module("image_upsampling", partial(nn.ConvTranspose2d, 256, 128, 2, 2), (64, 256, 32, 32))
WORKLOADS.module("speech", partial(nn.Conv1d, 512, 512, 3, 2), (32, 512, 2000))
depthwise("3x3", 144, 3, 1, 56)
depthwise("3x3_strided", 96, 3, 2, 112)
depthwise("3x3_small", 960, 3, 1, 7)
depthwise("5x5", 240, 5, 1, 28)
depthwise("7x7", 384, 7, 1, 14)
WORKLOADS.module(
    "depthwise_causal", partial(nn.Conv1d, 1536, 1536, 4, 1, 3, 1, 1536), (32, 1536, 1024)
)
WORKLOADS.module("depthwise_of_31", partial(nn.Conv1d, 256, 256, 31, 1, 15, 1, 256), (64, 256, 500))
WORKLOADS.module(
    "image_depthwise_volume", partial(nn.Conv3d, 48, 48, 3, 1, 1, 1, 48), (32, 48, 16, 32, 32)
)
