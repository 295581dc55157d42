"""Generated convolutions: their values, and when they are chosen."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fuzzers import convolutions
from harness import engines
from harness.checking import check, param, randn
from harness.marks import needs_gpu
from harness.planning import schedule
from programs.matmul_programs import quarters

GPUS = ["hosted-sm80", "hosted-sm90", pytest.param("cuda", marks=needs_gpu, id="gpu")]


def images(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, memory_format=torch.channels_last)


def reasons_in(outcome):
    return [call["reason"] for call in outcome.library_calls]


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_causal_convolution_in_both_layouts(engine, is_transposed):
    def fn(x, weight, bias):
        return F.silu(F.conv1d(x, weight, bias, padding=3, groups=48)[..., :-3])

    x = randn(4, 400, 48).mT if is_transposed else randn(4, 48, 400)
    outcome = check(engine, fn, x.requires_grad_(), param(48, 1, 4), param(48))
    assert outcome.library_calls == []


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("stride", [1, 2])
def test_large_images_share_the_loads_of_neighbours(engine, memory_format, stride):
    layer = nn.Conv2d(24, 24, 3, stride, 1, groups=24)
    x = randn(4, 24, 32 * stride, 24 * stride).contiguous(memory_format=memory_format)
    outcome = check(engine, layer, x.requires_grad_(), options={"generate_products": True})
    assert outcome.library_calls == []


def test_an_infinite_gradient_reaches_only_its_window(engine):
    def fn(gradient, weight):
        return F.conv_transpose1d(gradient, weight, stride=2, groups=8)

    gradient = randn(2, 8, 9)
    gradient[:, :, 4] = math.inf
    assert check(engine, fn, gradient, randn(8, 1, 3).abs()).library_calls == []


def test_a_separable_blur(engine):
    def fn(x, taps):
        rows = F.conv2d(x, taps.view(1, 1, 1, 11).expand(3, 1, 1, 11), groups=3)
        return F.conv2d(rows, taps.view(1, 1, 11, 1).expand(3, 1, 11, 1), groups=3)

    assert check(engine, fn, param(2, 3, 30, 41), randn(11), dynamic=True).library_calls == []


def test_a_cpu_leaves_only_some_gradients_to_the_library():
    outcome = check("cpu", nn.Conv2d(8, 8, 7, padding=3, groups=8), param(2, 8, 12, 12))
    assert len(outcome.library_calls) == 2
    assert outcome.graphs[1]["kernels"]


def test_the_option_forbids_stencils_too(engine):
    layer, options = nn.Conv1d(8, 8, 3, groups=8), {"generate_products": False}
    assert len(check(engine, layer, param(2, 8, 12), options=options).library_calls) == 2


@pytest.mark.parametrize("engine", GPUS[1:])
@pytest.mark.parametrize(
    ("kind", "sizes"), [(nn.Conv1d, (37,)), (nn.ConvTranspose1d, (9,)), (nn.Conv3d, (5, 6, 7))]
)
def test_sequences_and_volumes_that_are_laid_out_for_the_library(engine, kind, sizes):
    layers = kind(8, 16, 3, 2, 1, bias=False), nn.ReLU(), kind(16, 24, 3, padding=1, bias=False)
    net = nn.Sequential(*layers).bfloat16()
    x = param(2, 8, *sizes, dtype=torch.bfloat16)
    assert len(check(engine, net, x).library_calls) == 4


def test_a_norms_statistics_are_the_epilogue_of_a_pointwise_convolution():
    net = nn.Sequential(nn.Conv2d(64, 256, 1, bias=False), nn.BatchNorm2d(256)).bfloat16()
    outcome = schedule(net, images(128, 64, 56, 56).requires_grad_())
    (product,) = [k for k in outcome.graphs[0]["kernels"] if "product" in k["tiling"]]
    assert "batch_norm" in product["name"]
    assert {call["operator"] for call in outcome.library_calls} == {"aten.mm.default"}


def test_two_gradients_that_were_weighed_apart_are_one_call_again():
    net = nn.Sequential(nn.Conv2d(64, 256, 2, 2, bias=False), nn.BatchNorm2d(256)).bfloat16()
    outcome = schedule(net, images(128, 64, 56, 56).requires_grad_())
    assert len(outcome.graphs[1]["library_calls"]) == 1


@pytest.mark.parametrize("engine", GPUS[1:])
@pytest.mark.parametrize(
    ("window", "stride", "shape"),
    [
        (3, 1, (48, 32, 17, 23)),
        (3, 2, (80, 24, 32, 36)),
        (5, 2, (96, 16, 29, 30)),
        (7, 1, (140, 64, 9, 7)),
    ],
)
def test_squares_of_neighbours_at_any_size(engine, window, stride, shape):
    layer = nn.Conv2d(shape[1], shape[1], window, stride, window // 2, groups=shape[1])
    x = randn(*shape).contiguous(memory_format=torch.channels_last).requires_grad_()
    outcome = check(engine, nn.Sequential(layer, nn.SiLU()), x)
    assert outcome.library_calls == []


def test_a_stencil_is_neither_recomputed_nor_crowded_by_a_norm():
    layer = nn.Conv2d(240, 240, 5, padding=2, groups=240, bias=False)
    net = nn.Sequential(layer, nn.BatchNorm2d(240), nn.SiLU()).bfloat16()
    outcome = schedule(net, images(256, 240, 28, 28).requires_grad_())
    stencils = [k for g in outcome.graphs for k in g["kernels"] if k["code"].count("fw::fma") > 50]
    assert len(stencils) == 3
    assert all("2 lanes" in k["tiling"] and k["spilled_bytes"] == 0 for k in stencils)


@pytest.mark.parametrize("engine", GPUS[1:])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(("window", "stride", "padding"), [(7, 2, 3), (3, 2, 1), (4, 4, 0)])
def test_a_stems_window_reaches_no_further_when_it_is_folded(
    engine, dtype, window, stride, padding
):
    def fn(x, weight):
        return F.conv2d(x, weight, None, stride, padding)

    x = convolutions.sparse_signs(2, 3, 21, 18, dtype=dtype)
    x[0, 1, 9, 8] = math.inf
    weight = torch.ones(32, 3, window, window, dtype=dtype)
    outcome = check(engine, fn, x, weight, exact=True)
    assert any("convolution" in k["name"] for k in outcome.graphs[0]["kernels"])


def test_padding_stays_with_the_library():
    net = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU()).bfloat16()
    reasons = reasons_in(schedule(net, images(32, 64, 56, 56)))
    assert reasons == ["its windows need masks, and the library is faster with those"] * 2


@pytest.mark.parametrize("engine", GPUS[1:])
def test_groups_with_a_long_window_are_generated(engine):
    def fn(x, weight):
        return F.conv1d(x.mT, weight, padding=weight.shape[-1] // 2, groups=x.shape[-1] // 48)

    def given(batch, length, width, taps):
        shapes = (batch, length, width), (width, 48, taps)
        return [convolutions.sparse_signs(*shape, dtype=torch.bfloat16) for shape in shapes]

    assert schedule(fn, *given(8, 499, 768, 128)).library_calls == []
    check(engine, fn, *given(1, 50, 96, 40), exact=True, options={"generate_products": True})


def test_a_call_gets_the_tensors_whose_values_it_does_not_need():
    net = nn.Sequential(nn.Conv2d(64, 64, 3), nn.ReLU()).bfloat16()
    assert len(schedule(net, images(8, 64, 282, 282)).library_calls) == 2

    def fn(x, w):
        return torch.addmm(x.exp(), x, w, beta=0)

    assert schedule(fn, quarters(4096, 4096), quarters(4096, 4096)).library_calls


@pytest.mark.long
def test_a_residual_network_follows_eagers_losses(engine):
    class Block(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    def unit(source, width, size, groups=1):
        layer = nn.Conv2d(source, width, size, padding=size // 2, groups=groups, bias=False)
        return layer, nn.BatchNorm2d(width), nn.SiLU()

    def losses(net, run):
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for step in range(200):
            loss = F.cross_entropy(run(x[step % 4]).mean((2, 3)), y[step % 4])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    device = engines.device_of(engine)
    blocks = [Block(*unit(8, 16, 1), *unit(16, 16, 3, 16), *unit(16, 8, 1)) for _ in range(2)]
    ours = nn.Sequential(*unit(3, 8, 3), *blocks).to(device, torch.float64)
    eager = copy.deepcopy(ours)
    x, y = randn(4, 4, 3, 8, 8).to(device, torch.float64), torch.randint(8, (4, 4), device=device)
    got = list(losses(ours, torch.compile(ours, backend=engines.backend(engine))))
    assert got == pytest.approx(list(losses(eager, eager)), rel=1e-6)
    assert got[-1] < got[0] / 2


@pytest.mark.parametrize("engine", ["cpu", *GPUS])
@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 200), marks=pytest.mark.long)])
def test_random_programs(seeds, engine):
    generated = [convolutions.check_seed(seed, engine) for seed in seeds]
    assert sum(generated) >= len(generated) / 2
