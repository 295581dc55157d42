"""Single layers with their backward, at the sizes at which people use them. The peer is eager."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from suites.layer_table import Layers, fp32, ids, skewed


def decay_scan(a: Tensor, b: Tensor) -> Tensor:
    h, states = b[:, 0], []
    for i in range(64):
        h = a[:, i].sigmoid() * h + b[:, i]
        states.append(h)
    return torch.stack(states, 1)


WORKLOADS = Layers()
layer, op = WORKLOADS.module, WORKLOADS.function
IMAGE, VOLUME, TOKENS = (32, 64, 112, 112), (32, 16, 32, 32, 32), (64, 1024, 768)

op(
    "image_bilinear_up2",
    lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear"),
    (32, 64, 64, 64),
)
op("image_bicubic_up", lambda x: F.interpolate(x, size=(96, 96), mode="bicubic"), (32, 64, 64, 64))
op("image_nearest_up", lambda x: F.interpolate(x, scale_factor=2.0), (32, 64, 64, 64))
op(
    "image_antialias_down",
    lambda x: F.interpolate(x, size=(224, 224), mode="bilinear", antialias=True),
    (32, 3, 512, 512),
)
op("image_max_pool", lambda x: F.max_pool2d(x, 3, 2, 1), IMAGE)
op("image_max_pool_wide", lambda x: F.max_pool2d(x, 13, 1, 6), (32, 512, 20, 20))
op("image_avg_pool", lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), IMAGE)
op("image_adaptive_avg", lambda x: F.adaptive_avg_pool2d(x, 6), (32, 512, 65, 65))
op("image_reflect_pad", lambda x: F.pad(x, (3, 3, 3, 3), "reflect"), IMAGE)
op("image_replicate_pad", lambda x: F.pad(x, (16, 16, 16, 16), "replicate"), IMAGE)
op("image_pixel_shuffle", lambda x: F.pixel_shuffle(x, 2).relu(), IMAGE)
op("image_unfold", lambda x: F.unfold(x, 3, padding=1), (32, 32, 56, 56))
op(
    "image_grid_sample",
    lambda x, g: F.grid_sample(x, g.permute(0, 2, 3, 1).tanh(), align_corners=False),
    (32, 32, 96, 96),
    (32, 2, 96, 96),
)
op("image_roll", lambda x: x.roll((3, 3), (2, 3)) + x.flip(3), IMAGE)
op("image_channel_softmax", lambda x: x.softmax(1), (32, 19, 256, 256))
op(
    "image_total_variation",
    lambda x: x.diff(dim=2).abs().mean() + x.diff(dim=3).abs().mean(),
    (32, 3, 512, 512),
)
op("image_squeeze", lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(), IMAGE)
op("image_integral", lambda x: x.cumsum(2).cumsum(3), (32, 3, 512, 512))
layer("image_group_norm", lambda: nn.GroupNorm(8, 64), IMAGE)
layer("image_prelu", lambda: nn.PReLU(64), IMAGE)
layer("image_depthwise", lambda: nn.Conv2d(96, 96, 7, padding=3, groups=96), (64, 96, 56, 56))
layer("image_first_convolution", lambda: nn.Conv2d(3, 64, 7, 2, 3), (64, 3, 224, 224))
layer("image_patches", lambda: nn.Conv2d(3, 1024, 14, 14), (64, 3, 224, 224))
layer("image_dilated", lambda: nn.Conv2d(256, 256, 3, padding=12, dilation=12), (32, 256, 33, 33))
layer(
    "causal_convolution", lambda: nn.Conv1d(1536, 1536, 4, padding=3, groups=1536), (32, 1536, 1024)
)
layer("batch_norm1d", lambda: nn.BatchNorm1d(96), (500000, 96))
layer(
    "weight_norm", lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4096, 4096)), (256, 4096)
)
layer("bilinear", lambda: nn.Bilinear(64, 64, 16), (16384, 64), (16384, 64))
layer("lstm_cell", lambda: nn.LSTMCell(512, 512), (8192, 512))
layer(
    "encoder_layer",
    lambda: nn.TransformerEncoderLayer(512, 8, 2048, 0.0, batch_first=True),
    (64, 512, 512),
)
layer("embedding_skewed", lambda: nn.Embedding(50000, 768), skewed(50000, 65536))
layer("embedding_bag_sum", lambda: nn.EmbeddingBag(200000, 128, mode="sum"), ids(200000, 16384, 20))
op(
    "relative_table",
    lambda w, i: w[i.view(-1, 1024)],
    lambda t: torch.randn(64, 12, requires_grad=True),
    skewed(64, 1048576),
)
op(
    "index_select_halves",
    lambda w, i: w.index_select(0, i),
    lambda t: t.randn(512, 1024, grad=True),
    ids(512, 65536),
)
op("gather_last_axis", lambda x, i: x.gather(-1, i), (8192, 4096), ids(4096, 8192, 512))
op(
    "segment_max",
    lambda x, i: x.new_zeros(50000, 64).scatter_reduce(0, i[:, None].expand_as(x), x, "amax"),
    fp32(500000, 64),
    ids(50000, 500000),
)
op(
    "histogram",
    lambda i: torch.zeros(256, device=i.device).index_add(
        0, i, torch.ones_like(i, dtype=torch.float32)
    ),
    skewed(256, 16777216),
    train=False,
)
op("repeat_rows", lambda x: x.repeat_interleave(8, 1), (64, 128, 768))
op(
    "masked_scatter",
    lambda x, y, m: x.masked_scatter((m == 0)[..., None].expand_as(x), y),
    TOKENS,
    TOKENS,
    ids(4, 64, 1024),
)
op("sliding_windows", lambda x: x.unfold(1, 400, 160) * 2, (64, 160000))
op("diagonal", lambda x: x.diagonal(dim1=1, dim2=2).sum(-1) + x.tril().sum((1, 2)), (4096, 64, 64))
op("stack_many", lambda x: torch.stack([p * 2 for p in x.unbind(1)], 2), (2048, 128, 128))
op("cumsum_columns", lambda x: x.cumsum(0), fp32(65536, 256))
op("cumprod", lambda x: x.sigmoid().cumprod(-1), fp32(65536, 32))
op("logcumsumexp", lambda x: x.logcumsumexp(1), fp32(32, 2048, 256))
op("sort_rows", lambda x: x.sort(-1).values, fp32(65536, 128))
op("top_of_short_rows", lambda x: x.softmax(-1).topk(8).values, fp32(65536, 128))
op(
    "search",
    lambda edges, x: torch.searchsorted(edges, x),
    lambda t: torch.randn(t.rows(65536), 64).sort().values,
    fp32(65536, 128),
    train=False,
)
op("distances", lambda a, b: torch.cdist(a, b), fp32(32, 1024, 3), fp32(32, 1024, 3))
op(
    "broadcast_product",
    lambda a, b: (a[:, :, None] * b[:, None]).sum(-1),
    (256, 128, 64),
    (256, 128, 64),
)
op("cosine", lambda a, b: F.cosine_similarity(a, b), (65536, 1531), (65536, 1531))
op(
    "tiny_matrices",
    lambda r, s: (r * s[:, None]) @ (r * s[:, None]).mT,
    fp32(1000000, 3, 3),
    fp32(1000000, 3),
)
op(
    "outer_einsum",
    lambda a, b: torch.einsum("bsic,bsjd->bijcd", a, b),
    (32, 64, 32, 16),
    (32, 64, 32, 16),
)
op(
    "focal_loss",
    lambda x, y: (
        F.binary_cross_entropy_with_logits(x, y.to(x.dtype), reduction="none")
        * (x.sigmoid() - y) ** 2
    ).sum(),
    fp32(500000, 80),
    ids(2, 500000, 80),
)
op(
    "smoothed_loss",
    lambda x, y: F.cross_entropy(x, y, label_smoothing=0.1),
    (8192, 32000),
    ids(32000, 8192),
)
op(
    "contrastive_loss",
    lambda a, b: F.cross_entropy(a @ b.t() / 16, torch.arange(len(a), device=a.device)),
    (8192, 256),
    (8192, 256),
)
op("gamma_functions", lambda x: torch.lgamma(x.exp()) + torch.digamma(x.exp() + 1), fp32(8388608))
op(
    "complex_filter",
    lambda x, w: torch.fft.irfft(torch.fft.rfft(x) * torch.view_as_complex(w)),
    fp32(4096, 4096),
    fp32(4096, 2049, 2),
)
op(
    "fake_quantise",
    lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 0, -128, 127),
    fp32(64, 1024, 512),
)
op("variance_of_all", lambda x: (x - x.mean()) / x.std(), TOKENS)
op("decay_scan", decay_scan, (64, 64, 4096), (64, 64, 4096))
op(
    "bytes_to_image",
    lambda i: (i.to(torch.uint8).permute(0, 3, 1, 2).contiguous() / 255 - 0.45) / 0.22,
    ids(256, 128, 224, 224, 3),
    train=False,
)
layer(
    "image_small_batch_norm",
    lambda: nn.Sequential(nn.BatchNorm2d(128), nn.ReLU()),
    (4, 128, 14, 14),
)
op("padded_transpose", lambda x: F.pad(x.softmax(-1).t(), (0, 0, 0, 7)), (8192, 30521))
op(
    "blockwise_int8",
    lambda x: (
        ((b := x.float().view(len(x), -1, 64)) / (b.abs().amax(-1, keepdim=True) / 127))
        .round()
        .to(torch.int8)
    ),
    (32768, 4096),
    train=False,
)
