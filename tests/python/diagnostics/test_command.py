"""The `fusewire` command."""

import os
import random
import re
import stat
import sys

import pytest
import torch

from fusewire._cli.command import VECTOR_BYTES, main
from fusewire._support import files
from harness import fresh_processes
from harness.paths import ROOT

SOFTMAX = ROOT / "examples" / "softmax.fw"
SCRIPT = """
import os, sys, torch
from beside import SIZE
print(torch.compile(lambda x: x.sin(), backend="fusewire")(torch.ones(SIZE)).shape, sys.argv[1:])
os.chdir("/")
"""


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    monkeypatch.setattr(sys, "path", sys.path[:])

    def run(*words):
        try:
            status = main(list(map(str, words)))
        except SystemExit as leaving:
            status = leaving.code
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(("end", "status"), [("", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_explain_writes_the_page_however_the_script_ends(command, tmp_path, end, status):
    (tmp_path / "beside.py").write_text("SIZE = 7")
    (tmp_path / "my script.py").write_text(SCRIPT + end)
    got, out, err = command("explain", "--measure", "--dot", "g.dot", "my script.py", "-o", "x")
    assert (got, out) == (status, "torch.Size([7]) ['-o', 'x']\n")
    assert "1 graph in" in err
    assert ("ZeroDivisionError" in err) == (status == 1)
    assert '"measured_seconds"' in (tmp_path / "fusewire.html").read_text()
    assert "fw_sin" in (tmp_path / "g.dot").read_text()


def test_explain_runs_a_module_and_ends_with_a_summary(command, tmp_path):
    (tmp_path / "my_job.py").write_text(
        "import sys, torch\nprint(sys.argv[1:])\n"
        "torch.compile(lambda x: x + 1, backend='fusewire')(torch.ones(2))\n"
    )
    status, out, err = command("explain", "-m", "my_job", "--steps", "3")
    assert (status, out) == (0, "['--steps', '3']\n")
    assert err.startswith("summary: 1 graph\n")
    assert "no module named 'absent.job'" in command("explain", "-m", "absent.job")[2]
    assert "cannot write" in command("explain", "-o", "my_job.py", "-m", "my_job")[2]


def test_explain_checks_its_paths_before_it_runs(command, tmp_path):
    (tmp_path / "script.py").write_text("print('ran')")
    for words, complaint in (
        (["absent.py"], "absent.py: No such file"),
        (["-o", "no/such/page.html", "script.py"], "cannot write the report"),
        (["-o", "script.py", "script.py"], "cannot write the report"),
    ):
        status, out, err = command("explain", *words)
        assert (status, out) == (1, "")
        assert complaint in err
    assert "no graph was compiled" in command("explain", "script.py")[2]
    assert not (tmp_path / "fusewire.html").exists()


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_no_output_replaces_an_input_or_another_output(command, tmp_path, link):
    kept = tmp_path / "kept"
    kept.write_bytes(SOFTMAX.read_bytes())
    (tmp_path / "script.py").write_text("print('ran')")
    alias = "alias" if link else "./kept"
    if link:
        link("kept", alias)
    for words, complaint in (
        (["compile", "kept", "-o", alias], "would overwrite the input"),
        (["compile", alias, "-o", "kept"], "would overwrite the input"),
        (["compile", SOFTMAX, "--check", "kept", "-o", alias], "would overwrite the input"),
        (["explain", "--dot", alias, "kept"], "cannot write the report"),
        (["explain", "-o", "kept", "--dot", alias, "script.py"], "would both be written"),
        (["explain", "-o", "new", "--dot", "./new", "script.py"], "would both be written"),
    ):
        status, out, err = command(*words)
        assert (status, out) == (1, "")
        assert complaint in err
    assert kept.read_bytes() == SOFTMAX.read_bytes()


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o755], ids=oct)
def test_an_output_keeps_its_permissions(command, tmp_path, monkeypatch, mode):
    output = tmp_path / "out.cu"
    output.touch()
    output.chmod(mode)
    (tmp_path / "link.cu").symlink_to(output)
    modes, copy_permissions = [], files.copy_permissions

    def watch(earlier, descriptor):
        modes.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        copy_permissions(earlier, descriptor)

    monkeypatch.setattr(files, "copy_permissions", watch)
    assert command("compile", SOFTMAX, "-o", "link.cu")[0] == 0
    assert "FW_KERNEL" in output.read_text()
    assert (modes, stat.S_IMODE(output.stat().st_mode)) == ([0o600], mode)


def test_a_read_only_output_is_refused(command, tmp_path):
    output = tmp_path / "out"
    output.write_text("kept")
    output.chmod(0o400)
    (tmp_path / "script.py").write_text("print('ran')")
    assert command("compile", SOFTMAX, "-o", "out") == (1, "", "fusewire: out: Permission denied\n")
    assert command("explain", "-o", "out", "script.py")[:2] == (1, "")
    assert output.read_text() == "kept"


@pytest.mark.parametrize("end", [b"\r", b"\r\n"])
def test_every_line_end_reads_as_lf_does(command, tmp_path, end):
    def outcome(text):
        (tmp_path / "in.fw").write_bytes(text)
        return command("compile", "in.fw")

    sound = b"# A comment.\n\n" + SOFTMAX.read_bytes()
    for text, status in ((sound, 0), (sound.replace(b"exp", b"?"), 1), (sound + b"input (\n", 1)):
        assert outcome(text)[0] == status
        assert outcome(text.replace(b"\n", end)) == outcome(text)


def test_an_empty_file_is_no_program(command, tmp_path):
    (tmp_path / "in.fw").write_text("\n")
    assert command("compile", "in.fw") == (1, "", "fusewire: in.fw: the file is empty\n")


def test_compile_gives_each_stage_and_takes_it_back(command, tmp_path):
    source = command("compile", SOFTMAX)[1]
    assert source.count("FW_KERNEL") == 1
    assert source != command("compile", SOFTMAX, "--option", "fusion=false")[1]
    for stage, loops in {"read": 3, "fuse": 1, "products": 1, "place": 1, "arrange": 1}.items():
        assert command("compile", SOFTMAX, "--stage", stage, "-o", "out.fw")[0] == 0
        assert (tmp_path / "out.fw").read_text().count("loop cuda0") == loops
        assert command("compile", "out.fw")[1] == source


def test_compile_gives_the_program_after_any_pass(command):
    loops = {"fold_addends": 3, "fuse_loops": 1, "pack_launches": 1}
    for name, count in loops.items():
        assert command("compile", SOFTMAX, "--stage", name)[1].count("loop cuda0") == count
    status, _, error = command("compile", SOFTMAX, "--stage", "fusion")
    assert status == 1
    assert "stages are: read, fuse, products, place, arrange, source" in error
    assert all(name in error for name in loops)


def test_compile_follows_the_named_target(command, tmp_path):
    (tmp_path / "cpu.fw").write_text(SOFTMAX.read_text().replace("cuda0", "cpu"))
    codes = {command("compile", "cpu.fw", "--cpu", name)[1] for name in VECTOR_BYTES}
    assert len(codes) == 3
    assert command("compile", SOFTMAX, "--target", "a100")[0] == 0


def test_compile_takes_files_as_editors_save_them(command, tmp_path):
    folder = tmp_path / 'my "modèles" $(x) \udcff'
    folder.mkdir()
    text = SOFTMAX.read_text().replace("  ", "\t").replace("\n", "\r\n")
    (folder / "a b.fw").write_bytes(text.encode("utf-8-sig"))
    assert command("compile", folder / "a b.fw") == command("compile", SOFTMAX)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (b"exp f32", b"exq f32", "bad.fw: line 13, column 11: 'exq' is not an operation"),
        (
            b"div f32",
            b"div i32",
            "bad.fw: line 23, column 1: node 2: op 2 (div) has the wrong types",
        ),
        (b"input", b"\xff\x1b[2J", "bad.fw: line 9, column 1: expected a declaration"),
    ],
)
def test_compile_names_a_fault_and_keeps_the_old_output(command, tmp_path, old, new, complaint):
    (tmp_path / "bad.fw").write_bytes(SOFTMAX.read_bytes().replace(old, new))
    (tmp_path / "out").write_text("old")
    status, _, err = command("compile", "bad.fw", "-o", "out")
    assert (status, (tmp_path / "out").read_text()) == (1, "old")
    assert complaint in err


def test_compile_survives_damaged_text(command, tmp_path):
    pick, statuses = random.Random(0), []
    words = re.split(r"(\d+|[a-z_]+)", SOFTMAX.read_text().partition("\n")[2])
    for _ in range(400):
        damaged = words[:]
        for place in pick.sample(range(1, len(words), 2), pick.randint(1, 2)):
            like = [word for word in words[1::2] if word.isdigit() == words[place].isdigit()]
            damaged[place] = pick.choice([*like, str(2**40)])
        (tmp_path / "damaged.fw").write_text("".join(damaged))
        status, _, err = command("compile", "damaged.fw")
        assert err.startswith("fusewire: ") == (status == 1)
        statuses.append(status)
    assert 20 < statuses.count(0) < 380


def test_cache_shows_and_clears_only_its_own(command, tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWIRE_CACHE_DIR", str(tmp_path))
    assert "in all 0 B, of at most 1024 MiB" in command("cache")[1]
    torch.compile(lambda x: x.erf() + 17, backend="fusewire")(torch.ones(3))
    assert "in all 0 B" not in command("cache", "show")[1]
    (tmp_path / "kernels" / "notes.txt").write_text("mine")
    status, out, _ = command("cache", "clear")
    assert (status, "in all 0 B" in out) == (0, True)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["notes.txt"]


def doctors_lines(file):
    with open(file, "w") as sys.stdout:
        status = main(["doctor"])
    sys.stdout = sys.__stdout__
    return status, {line.split()[0]: line for line in file.read_text().splitlines()}


def test_doctor_finds_a_sound_machine_sound(tmp_path):
    status, lines = fresh_processes.run(doctors_lines, tmp_path / "out")
    assert (status, lines["CPU"].split()[1]) == (0, "ok")
    assert lines["GPU"].split()[1] == ("ok" if torch.cuda.is_available() else "absent")


def test_doctor_says_how_to_mend_what_is_broken(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o777)
    broken = {"CXX": "/no/such/g++", "FUSEWIRE_CACHE_DIR": tmp_path / "shared"}
    status, lines = fresh_processes.run(doctors_lines, tmp_path / "out", **broken)
    assert status == 1
    assert "BROKEN" in lines["CPU"] and "apt install g++" in lines["CPU"]
    assert "BROKEN" in lines["Cache"] and "chmod go-w" in lines["Cache"]
