"""The cells that PyTorch has only on a GPU, against the formulas that it runs on a CPU."""

import pytest
import torch
import torch.nn.functional as F

import fusewire
from harness import engines
from harness.checking import Outcome, assert_same, observe, param

aten = torch.ops.aten


def fused_lstm(x, h, c, w_x, w_h, *biases):
    return aten._thnn_fused_lstm_cell(F.linear(x, w_x), F.linear(h, w_h), c, *biases)[:2]


def lstm(x, h, c, *weights):
    return torch.lstm_cell(x, (h, c), *weights)


def fused_gru(x, h, _c, w_x, w_h, *biases):
    return aten._thnn_fused_gru_cell(F.linear(x, w_x), F.linear(h, w_h), h, *biases)[0]


def gru(x, h, _c, *weights):
    return torch.gru_cell(x, h, *weights)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(
    ("fused", "plain", "gates"), [(fused_lstm, lstm, 4), (fused_gru, gru, 3)], ids=["lstm", "gru"]
)
def test_a_cell_matches_its_formula(fused, plain, gates, has_bias, engine):
    is_traced = has_bias if fused is fused_lstm else engine == "cuda"
    if torch.__version__ < "2.12" and not is_traced:
        pytest.skip("this release cannot trace that cell")
    args = [param(9, 5), param(9, 20), param(9, 20), param(20 * gates, 5), param(20 * gates, 20)]
    args += [param(20 * gates) for _ in range(2 * has_bias)]
    compiled = torch.compile(fused, backend=engines.backend(engine), fullgraph=True)
    with fusewire.explain() as report:
        got = observe(compiled, args, engines.device_of(engine))
    want = observe(plain, args, "cpu")
    assert_same([x.cpu() for x in got[0] + got[1]], want[0] + want[1], exact=False)
    assert not Outcome(report.to_dict()["graphs"]).fallbacks
