"""Work on the result of a matmul that rounds nothing anew, or only as eager does."""

import torch
import torch.nn.functional as F

EPILOGUES = [
    lambda y: y,
    lambda y: (y, y.relu()),
    lambda y: y.chunk(2, -1)[0].relu() * y.chunk(2, -1)[1],
    lambda y: y * (torch.arange(y.shape[-2], device=y.device)[:, None] % 3),
    lambda y: (y.amax(-1), y + 1),
    lambda y: y.amin(-2),
    lambda y: y.amax(0),
    lambda y: y.unflatten(-1, (-1, 8)).amax(-1),
    lambda y: y.unflatten(-2, (-1, 4)) * y.new_ones(4, 1).cumsum(0),
    lambda y: y.mT.contiguous(),
    lambda y: F.pad(y[1:], (0, 3)),
    lambda y: y.flip(0) + y,
    lambda y: (y[..., ::2].relu() * y[..., 1::2], y),
    lambda y: y[..., ::2] - y[..., 1::2],
    lambda y: y.diff(dim=-2),
    lambda y: (y[..., -1, :], y[..., :8] * 2),
    lambda y: (y.chunk(4, -1)[3] * y.chunk(4, -1)[1]).amax(-1),
]
