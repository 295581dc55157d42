"""Liger-Kernel's layers between pointwise neighbours: eager's values and gradients."""

import pytest
from liger_kernel.ops import cross_entropy, geglu, layer_norm, rms_norm, rope, softmax, swiglu

from harness.checking import check, ints, param, randn

ROWS, WIDTH = 6, 40


def rotary(q, k, cos, sin):
    heads_first = [(t * 2).transpose(1, 2) for t in (q, k)]
    return [t.relu() for t in rope.LigerRopeFunction.apply(*heads_first, cos, sin)]


def loss(x, classes):
    return cross_entropy.LigerCrossEntropyFunction.apply(x * 2, classes, None)[0] * 3


def matrix():
    return param(ROWS, WIDTH)


LAYERS = {
    "rms_norm": (
        lambda x, r, w: rms_norm.LigerRMSNormFunction.apply(x + r, w, 1e-5) * r,
        lambda: (matrix(), matrix(), param(WIDTH)),
    ),
    "layer_norm": (
        lambda x, r, w, b: layer_norm.LigerLayerNormFunction.apply(x + r, w, b, 1e-5) * r,
        lambda: (matrix(), matrix(), param(WIDTH), param(WIDTH)),
    ),
    "swiglu": (
        lambda a, b: swiglu.LigerSiLUMulFunction.apply(a + 1, b * 2) * b,
        lambda: (matrix(), matrix()),
    ),
    "geglu": (
        lambda a, b: geglu.LigerGELUMulFunction.apply(a + 1, b * 2) * b,
        lambda: (matrix(), matrix()),
    ),
    "rope": (
        rotary,
        lambda: (param(2, 3, 4, 16), param(2, 3, 2, 16), randn(1, 3, 16), randn(1, 3, 16)),
    ),
    "softmax": (lambda x: softmax.LigerSoftmaxFunction.apply(x * 2) * x, lambda: (matrix(),)),
    "cross_entropy": (loss, lambda: (matrix(), ints(0, WIDTH, ROWS))),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("trains", [False, True], ids=["inference", "training"])
def test_layer(name, trains, triton_engine):
    fn, make_args = LAYERS[name]
    args = [a if trains else a.detach() for a in make_args()]
    outcome = check(triton_engine, fn, *args, fullgraph=False)
    tilings = [kernel["tiling"] for kernel in outcome.kernels if "accesses" in kernel]
    assert tilings
    for tiling in tilings:
        assert ("epilogue" in tiling) == (name != "cross_entropy")
    if name != "cross_entropy" and not trains:
        assert len(outcome.kernels) == 1
