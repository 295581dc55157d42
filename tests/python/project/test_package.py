import re
import subprocess
import sys

import pytest

import fusewire
from harness.paths import ROOT


def python(*arguments, folder):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_backend_is_found_with_no_import(tmp_path):
    script = (
        "import torch; print(torch.compile(lambda x: x * 3, backend='fusewire')(torch.ones(())))"
    )
    assert python("-c", script, folder=tmp_path) == "tensor(3.)\n"


def test_the_demo_trains(tmp_path):
    printed = python(ROOT / "examples/train_transformer.py", folder=tmp_path)
    assert "The losses agree" in printed
    assert printed.count(" 0 fallbacks") == 2


@pytest.mark.long
def test_a_real_checkpoint_generates_eagers_tokens(tmp_path):
    script = ROOT / "examples/generate.py"
    assert "The tokens are eager's" in python(script, "--dtype=float32", folder=tmp_path)


def test_the_page_of_operators_is_current(tmp_path):
    page = python(ROOT / "tools/list_operators.py", folder=tmp_path)
    assert page == (ROOT / "docs/operators.md").read_text(), "run `make docs`"
    assert int(re.search(r"\((\d+)%\)", page)[1]) >= 90


def test_the_public_surface():
    assert fusewire.__all__ == ["explain"]
    assert "explain" in dir(fusewire)
    assert not hasattr(fusewire, "explains")


def test_text_ir_is_compiled_without_pytorch(tmp_path):
    script = (
        "import sys; sys.modules['torch'] = None; "
        "from fusewire._cli.command import main; sys.exit(main())"
    )
    source = python("-c", script, "compile", ROOT / "examples/softmax.fw", folder=tmp_path)
    assert source.startswith("FW_KERNEL")
