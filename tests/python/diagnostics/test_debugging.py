"""The options that check each launch."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from fusewire._cli.command import main
from harness import engines, fresh_processes
from harness.checking import check, ints, param, randn
from harness.marks import needs_gpu

ALL_CHECKS = {"check_finite": True, "check_kernels": True, "synchronize": True}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sound_kernels_pass_every_check(engine, dtype):
    def fn(x, w, state, targets):
        hidden = F.layer_norm(torch.cat([x.sin(), x * 2]), (64,)).relu() @ w
        state[:3].add_(hidden[:3].detach())
        logits = F.gelu(hidden)[targets].cumsum(0) / 8
        return F.cross_entropy(logits.float(), targets), hidden.argmax(1) >= 0

    args = param(24, 64, dtype=dtype), param(64, 51, dtype=dtype), randn(8, 51), ints(0, 48, 30)
    if dtype == torch.float32:
        check(engine, fn, *args, options=ALL_CHECKS)
    compiled = torch.compile(fn, backend=engines.backend(engine), options=ALL_CHECKS, dynamic=True)
    loss, _ = compiled(*(x.to(engines.device_of(engine)) for x in args))
    loss.backward()
    assert loss.isfinite()


def test_the_first_kernel_with_a_nan_is_named(engine):
    def fn(x, w):
        logarithms = (x @ w).log()
        return (logarithms @ w).exp()

    x, w = (torch.ones(4, 4, device=engines.device_of(engine)) for _ in range(2))
    compiled = torch.compile(fn, backend=engines.backend(engine), options={"check_finite": True})
    compiled(x, w)
    x[2], x[3] = -1, 0
    wanted = r"fw_log gave 4 NaN and 4 infinite .* \[4, 4\], the first at \[2, 0\].*\(x @ w\).log"
    with pytest.raises(RuntimeError, match=wanted):
        compiled(x, w)


def with_a_faulty_compiler(folder, right="fw::tanh(", wrong="fw::sin("):
    compiler = folder / "faulty"
    compiler.write_text(
        "#!/bin/sh\nfor word; do case $word in *.cpp) "
        f'sed -i "/^FW_KERNEL/,\\$s/{right}/{wrong}/" '
        '"$word";; esac; done\nexec g++ "$@"\n'
    )
    compiler.chmod(0o755)
    return {"CXX": compiler, "TMPDIR": folder, "FUSEWIRE_CACHE_DIR": folder / "cache"}


def first_wrong_kernel(dynamic):
    def fn(x, w):
        hidden = (x.cos() @ w * 2 + 1).tanh()
        return (hidden * x).softmax(1).sqrt(), hidden.abs()

    options = {"check_kernels": True}
    with pytest.raises(RuntimeError) as raised:
        torch.compile(fn, backend="fusewire", options=options, dynamic=dynamic)(
            randn(20, 32), randn(32, 32)
        )
    return str(raised.value)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_wrong_kernel_is_named_and_reduced(tmp_path, dynamic):
    faulty = with_a_faulty_compiler(tmp_path)
    message = fresh_processes.run(first_wrong_kernel, dynamic, **faulty)
    assert re.match(r"fw_\w+ differs from the interpreter: \d+ of 640 .*\.tanh\(\)", message)
    folder = Path(re.search(r"files in (\S+),", message)[1])
    text = (folder / "program.fw").read_text()
    assert re.findall(r"= (\w+) f32", text)[-1] == "tanh"
    assert "reduce" not in text
    command = ["compile", str(folder / "program.fw"), "--check", str(folder / "inputs.pt")]
    assert fresh_processes.run(main, command, **faulty) == 1
    assert main(command) == 0


def magnitudes_of_zeros():
    checked = torch.compile(torch.abs, backend="fusewire", options={"check_kernels": True})
    with pytest.raises(RuntimeError) as raised:
        checked(torch.tensor([0.0, -0.0, 1.0]))
    return str(raised.value)


def test_a_zero_with_the_wrong_sign_is_found(tmp_path):
    faulty = with_a_faulty_compiler(tmp_path, "fw::abs(", "(")
    assert "1 of 3 elements are wrong; at offset 1" in fresh_processes.run(
        magnitudes_of_zeros, **faulty
    )


def test_the_larger_of_two_zeros_may_be_either(engine):
    zeros = torch.tensor([0.0, -0.0, -0.0]).repeat(50, 67)[:, 1:]
    check(engine, lambda x: (x.amax(1) + 1, x.amin(0), x.relu(), -x), zeros, options=ALL_CHECKS)


def failure_on_the_gpu():
    def fn(x, at):
        return (x[at] @ x).sin()

    compiled = torch.compile(fn, backend="fusewire", options={"synchronize": True})
    with pytest.raises(RuntimeError) as raised:
        compiled(torch.ones(4, 4, device="cuda"), torch.tensor([9], device="cuda"))
    return str(raised.value)


@needs_gpu
def test_synchronizing_names_the_kernel_that_failed_on_the_gpu():
    assert re.match(
        r"(?s)fw_index failed on the GPU.*x\[at\]", fresh_processes.run(failure_on_the_gpu)
    )


@pytest.mark.parametrize(("setting", "has_ir"), [("fusewire", False), ("+fusewire", True)])
def test_torch_logs(setting, has_ir):
    script = "import torch; torch.compile(lambda x: x.sin(), backend='fusewire')(torch.ones(4))"
    done = subprocess.run(
        [sys.executable, "-c", script],
        env={**os.environ, "TORCH_LOGS": setting},
        capture_output=True,
        text=True,
    )
    assert done.stderr.count("kernel fw_sin") == 1, done.stderr
    assert ("after 'lower', pass lower_to_loops" in done.stderr) == has_ir
