"""NEON code, built by a cross compiler and run in an emulator."""

import shutil
import subprocess

import pytest

from harness import engines
from harness.checking import check
from harness.paths import ROOT
from programs.operator_programs import PROGRAMS

CROSS = "aarch64-linux-gnu-g++"

pytestmark = pytest.mark.skipif(
    not (shutil.which(CROSS) and shutil.which("qemu-aarch64")),
    reason="needs the packages g++-aarch64-linux-gnu and qemu-user",
)


def test_vector_math_agrees_with_the_c_library(tmp_path):
    source, program = ROOT / "tests/neon/math_check.cpp", tmp_path / "math_check"
    flags = ["-std=c++20", "-O2", "-ffp-contract=off", "-static", "-I", ROOT / "src"]
    subprocess.run([CROSS, *flags, source, "-o", program], check=True)
    done = subprocess.run(["qemu-aarch64", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("name", ["softmaxes", "scans", "conversions", "layer_and_rms_norm"])
def test_kernels_compile_to_neon(name, tmp_path, monkeypatch):
    both = tmp_path / "both"
    both.write_text(
        f"""for word; do case $word in *.cpp) source=$word; esac; done
        {CROSS} -std=c++20 -O2 -w -S -o - "$source" >> "$0.s" && exec g++ "$@" """
    )
    monkeypatch.setenv("CXX", f"sh {both}")
    monkeypatch.setitem(engines.SERVICES, "fresh", engines.with_vectors_of(16))
    check("fresh", *PROGRAMS[name]())
    assert ".4s" in both.with_suffix(".s").read_text()
