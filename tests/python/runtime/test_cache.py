"""A later process starts from the disk cache, and gives right results whatever state that is in."""

import ctypes
import os
import random
import resource
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from fusewire import _core
from fusewire._runtime import disk_cache
from harness import fresh_processes
from harness.fresh_processes import first_call
from harness.marks import needs_gpu
from harness.paths import TESTS


def block(x, w):
    return F.layer_norm(
        (x @ w).relu() + x * torch.tensor([0.5] * 16, device=x.device), (16,)
    ).cumsum(0)


def train(device="cpu", options=None):
    torch.manual_seed(0)
    x, w = (torch.randn(16, 16, device=device, requires_grad=True) for _ in range(2))
    return first_call(block, x, w, options=options)


def start_with(folder, function=train, *args, **environment):
    return fresh_processes.run(function, *args, FUSEWIRE_CACHE_DIR=folder, **environment)


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_a_key_does_not_wait_for_inductors_lowerings():
    """Their import takes longer than the rest of a small graph's start."""
    program = (
        "import sys, torch; torch.compile(torch.sin, backend='fusewire')(torch.ones(4));"
        "assert 'torch._inductor.lowering' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.fixture(scope="module")
def model_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "cache"
    return folder, start_with(folder)


@pytest.fixture
def filled(model_cache, tmp_path):
    return Path(shutil.copytree(model_cache[0], tmp_path / "moved"))


def test_a_second_process_neither_traces_nor_schedules_nor_compiles(model_cache, filled):
    cold, warm = model_cache[1], start_with(filled)
    assert (cold.traced, cold.scheduled, cold.ran_compiler) == (True, True, True)
    assert warm.is_warm
    assert warm.graphs == cold.graphs
    assert cold.warnings == warm.warnings == []


@needs_gpu
def test_a_second_process_on_a_gpu(tmp_path):
    cold, before = start_with(tmp_path, train, "cuda"), files_in(tmp_path)
    inodes = [file.stat().st_ino for file in before]
    warm = start_with(tmp_path, train, "cuda")
    assert warm.is_warm
    assert warm.graphs == cold.graphs
    assert [file.stat().st_ino for file in files_in(tmp_path)] == inodes


def test_it_is_private(model_cache):
    for path in (model_cache[0], *model_cache[0].rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)


@pytest.mark.parametrize(("inside", "mode"), [(".", 0o777), (".", 0o770), ("traces", 0o1777)])
def test_a_folder_that_others_can_write_is_refused(filled, inside, mode):
    (filled / inside).chmod(mode)
    before = {file: file.stat().st_ino for file in files_in(filled / inside)}
    start = start_with(filled)
    assert start.traced
    assert start.ran_compiler == (inside == ".")
    (warning,) = start.warnings
    assert str(filled) in warning and "other users can write" in warning
    assert {file: file.stat().st_ino for file in files_in(filled / inside)} == before


def flip_a_bit(contents):
    place = random.Random(len(contents)).randrange(len(contents))
    return contents[:place] + bytes([contents[place] ^ 4]) + contents[place + 1 :]


DAMAGE = {
    "truncated": lambda contents, _other: contents[:-1],
    "empty": lambda _contents, _other: b"",
    "corrupt": lambda contents, _other: flip_a_bit(contents),
    "swapped": lambda _contents, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_entries_are_misses_and_get_replaced(filled, damage):
    files = files_in(filled)
    contents = [file.read_bytes() for file in files]
    for file, own, other in zip(files, contents, contents[1:] + contents[:1], strict=True):
        file.write_bytes(DAMAGE[damage](own, other))
    start = start_with(filled)
    assert (start.traced, start.scheduled, start.ran_compiler) == (True, True, True)
    assert start_with(filled).is_warm


def train_as_an_ordinary_user(options):
    """Root could write to any folder."""
    version_3 = 0x20080522
    header, no_capabilities = (ctypes.c_uint32 * 2)(version_3, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, no_capabilities) == 0
    return train(options=options)


def test_a_read_only_cache_is_read(filled):
    before = files_in(filled)
    for path in (*filled.rglob("*"), filled):
        path.chmod(0o500 if path.is_dir() else 0o400)
    assert start_with(filled, train_as_an_ordinary_user, None).is_warm
    assert start_with(filled, train_as_an_ordinary_user, {"fusion": False}).ran_compiler
    assert files_in(filled) == before


LARGEST_FILE = 40_000


def long_chain(x):
    for _ in range(150):
        x = x @ x.t() @ x
    return x


def with_little_room(on_overflow):
    """Runs a program that has no kernel to build, and entries larger than a file may be."""
    signal.signal(signal.SIGXFSZ, on_overflow)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (LARGEST_FILE, LARGEST_FILE))
    return with_room()


def with_room():
    return first_call(long_chain, torch.eye(4))


def test_a_full_disk_leaves_nothing_half_written(tmp_path):
    assert start_with(tmp_path, with_little_room, signal.SIG_IGN).traced
    assert files_in(tmp_path) == []


def test_a_process_that_is_killed_while_writing(tmp_path):
    with pytest.raises(BrokenProcessPool):
        start_with(tmp_path, with_little_room, signal.SIG_DFL)
    (temporary,) = files_in(tmp_path)
    assert temporary.stat().st_size == LARGEST_FILE
    os.utime(temporary, (0, 0))
    assert start_with(tmp_path, with_room).traced
    assert not temporary.exists()
    assert start_with(tmp_path, with_room).is_warm


def test_eight_processes_fill_one_cache(tmp_path):
    folder = tmp_path / "not" / "yet" / "there"
    settings = [{"fusion": i % 4 > 0} for i in range(8)]
    starts = [fresh_processes.start(train, "cpu", s, FUSEWIRE_CACHE_DIR=folder) for s in settings]
    assert all(start.result(timeout=600).warnings == [] for start in starts)
    assert not [file for file in files_in(folder) if file.suffix]
    assert all(start_with(folder, train, "cpu", options).is_warm for options in settings[:2])


def test_what_has_gone_unused_for_longest_gives_way(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWIRE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("FUSEWIRE_CACHE_MIB", "1")
    with disk_cache.in_use():
        _core.store_trace("dear", bytes(20_000))
        (tmp_path / "traces" / "notes.txt").write_text("mine")
        for number in range(200):
            _core.store_trace(str(number), bytes(20_000))
            assert _core.load_trace("dear")
            assert sum(file.stat().st_size for file in files_in(tmp_path)) <= 2**20
        _core.store_trace("huge", bytes(2**20))
        assert [bool(_core.load_trace(key)) for key in ("0", "199", "huge")] == [False, True, False]
    assert (tmp_path / "traces" / "notes.txt").exists()


def test_turning_it_off(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWIRE_CACHE_DIR", str(tmp_path))
    with torch.compiler.config.patch(force_disable_caches=True):
        first_call(torch.sinh, torch.randn(7))
    monkeypatch.setenv("FUSEWIRE_CACHE_MIB", "0")
    first_call(torch.cosh, torch.randn(7))
    assert files_in(tmp_path) == []
    monkeypatch.setenv("FUSEWIRE_CACHE_MIB", "2G")
    with pytest.raises(RuntimeError, match='takes a whole number of MiB, not "2G"'):
        first_call(torch.tanh, torch.randn(7))


def test_another_compiler_and_other_instructions_are_misses(filled, tmp_path):
    wrapper = tmp_path / "c++"
    wrapper.write_text('#!/bin/sh\nexec g++ "$@"\n')
    wrapper.chmod(0o700)
    other = start_with(filled, CXX=wrapper)
    assert (other.scheduled, other.ran_compiler) == (False, True)
    assert start_with(filled, train_on_more_threads).scheduled


def train_on_more_threads():
    torch.set_num_threads(torch.get_num_threads() + 1)
    return train()


SAVE = """
import sys, torch
from runtime import test_cache
test_cache.train()
open(sys.argv[1], "wb").write(torch.compiler.save_cache_artifacts()[0])
"""
LOAD = """
import sys, torch
assert torch.compiler.load_cache_artifacts(open(sys.argv[1], "rb").read())
assert "fusewire" not in sys.modules
from runtime import test_cache
assert test_cache.train().is_warm
"""


def test_pytorchs_cache_artifacts_carry_it(tmp_path):
    for name, script in (("here", SAVE), ("there", LOAD)):
        folders = {
            "FUSEWIRE_CACHE_DIR": str(tmp_path / name / "fusewire"),
            "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / name / "torch"),
        }
        command = [sys.executable, "-c", script, tmp_path / "artifacts"]
        subprocess.run(command, env=os.environ | folders, cwd=TESTS, check=True)
