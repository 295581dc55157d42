"""Bad input and a machine that lacks something each get one clear message."""

import ctypes

import pytest
import torch
import torch.nn.functional as F

from fusewire import _core
from harness import engines
from harness.checking import randn


def run(**settings):
    return torch.compile(lambda x: x.sin() + 1, **{"backend": "fusewire"} | settings)(
        torch.zeros(3)
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"fuse": True}}, 'no option "fuse".* The options are: .*fusion'),
        ({"options": {"fusion": "no"}}, "takes True or False, not 'no'"),
        ({"mode": "fast"}, 'no mode "fast". The modes are: default, reduce-overhead'),
    ],
)
def test_unknown_settings(settings, message):
    with pytest.raises(RuntimeError, match=message):
        run(**settings)


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"])
def test_every_mode_is_accepted(mode):
    assert run(mode=mode).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("compiler", "message"),
    [("/no/such/g++", "no C.. compiler was found"), ("false", "false cannot compile a kernel")],
)
def test_missing_compiler(compiler, message, monkeypatch):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setitem(engines.SERVICES, "fresh", engines.with_vectors_of(16))
    with pytest.raises(RuntimeError, match=f"{message}.*apt install g"):
        run(backend=engines.backend("fresh"))


def test_missing_nvrtc():
    platform = _core.Platform.cuda(_core.Target.card("h100"), ["libnvrtc.so.0"])
    backend = engines.compiling_only(engines.on_simulated_gpu(lambda: platform), engines.pretend)
    with pytest.raises(RuntimeError, match=r"needs NVRTC.*install the nvidia-cuda-nvrtc package"):
        torch.compile(lambda x: x.sinh() * 0.731, backend=backend)(torch.ones(37))


def test_missing_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        with pytest.raises(_core.Error, match=r"cannot load the NVIDIA driver.*Install the driver"):
            _core.Target.of_gpu(0)
    else:
        pytest.skip("this machine has the driver")


@pytest.mark.parametrize("engine", ["cpu", "hosted-cuda", "interpreter"])
@pytest.mark.parametrize("bad", [6, -7, 2**40])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, i: x[i] + 1,
        lambda x, i: F.embedding(i, x),
        lambda x, i: x.index_add(0, i, x[:3]),
        lambda x, i: F.cross_entropy(x[:3], i),
    ],
)
def test_index_out_of_range(fn, bad, engine):
    compiled = torch.compile(fn, backend=engines.backend(engine))
    x, good = randn(6, 6), torch.tensor([0, 5, 2])
    with pytest.raises(RuntimeError, match="index out of range"):
        compiled(x, torch.tensor([0, bad, 2]))
    torch.testing.assert_close(compiled(x, good), fn(x, good))
