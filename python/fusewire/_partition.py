"""Splits a training graph into forward and backward, with PyTorch's min-cut partitioner."""

from typing import Any

import torch
from torch import fx

from fusewire import _torch

aten = torch.ops.aten

# Cheap enough to compute again in the backward, where fusion puts them into their readers.
RECOMPUTABLE = [
    aten.leaky_relu,
    aten.elu,
    aten.hardtanh,
    aten.hardswish,
    aten.hardsigmoid,
    aten.mish,
    aten.clamp_min,
    aten.clamp_max,
    aten.minimum,
    aten.masked_fill,
    aten.logical_not,
    aten.bitwise_and,
    aten.bitwise_or,
    aten.detach,
    aten.transpose,
    aten.split_with_sizes,
    aten.unbind,
]
# Their inputs need not be in memory.
FUSIBLE = [
    aten.silu_backward,
    aten.sigmoid_backward,
    aten.tanh_backward,
    aten.leaky_relu_backward,
    aten.elu_backward,
    aten.hardtanh_backward,
    aten.hardswish_backward,
    aten.hardsigmoid_backward,
    aten.softplus_backward,
    aten.mish_backward,
    aten.native_dropout_backward,
    aten._softmax_backward_data,
    aten._log_softmax_backward_data,
    aten.nll_loss_forward,
    aten.nll_loss_backward,
    aten.nll_loss2d_forward,
    aten.nll_loss2d_backward,
    aten.mse_loss,
    aten.mse_loss_backward,
    aten.native_layer_norm,
    aten.native_layer_norm_backward,
    aten._fused_rms_norm,
    aten._fused_rms_norm_backward,
]


def partition(
    joint: fx.GraphModule, inputs: Any, **options: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    return _torch.min_cut_partition(
        joint, inputs, fusible=FUSIBLE, recomputable=RECOMPUTABLE, **options
    )
