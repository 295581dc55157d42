"""Builds a commit, and has it record itself with its own copy of the tool."""

import hashlib
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from kernel_records import ROOT

FOLDER = ROOT / "build" / "kernel-diff"
# One tree and one build folder serve all commits, so only what differs is compiled again.
TREE, CMAKE = FOLDER / "tree", FOLDER / "cmake"
BUILD_TOOLS = ROOT / "build" / "tools" / "bin"


def git(folder: Path, *words: str) -> str:
    return subprocess.check_output(["git", "-C", str(folder), *words], text=True).strip()


def check_out(commit: str) -> None:
    if not TREE.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        git(ROOT, "clone", "--quiet", "--shared", "--no-checkout", ".", str(TREE))
    git(TREE, "checkout", "--quiet", "--force", "--detach", commit)
    git(TREE, "clean", "--quiet", "-dfx")
    if not (TREE / "tools" / "kernel_diff.py").exists():
        raise ValueError(f"commit {commit[:12]} has no tools/kernel_diff.py to record itself with")


def install(site: Path) -> None:
    subprocess.run(["make", "--silent", "build/tools/.installed"], cwd=ROOT, check=True)
    shutil.rmtree(site, ignore_errors=True)
    pip = [str(BUILD_TOOLS / "python"), "-m", "pip", "install", "--disable-pip-version-check"]
    flags = ["--quiet", "--no-deps", "--no-build-isolation", f"-Cbuild-dir={CMAKE}"]
    path = {"PATH": f"{BUILD_TOOLS}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([*pip, *flags, f"--target={site}", str(TREE)], env=os.environ | path, check=True)


def record_of(revision: str, only: str, jobs: int) -> Path:
    """The file of that commit's record. It is made once for each release of PyTorch."""
    commit = git(ROOT, "rev-parse", "--verify", f"{revision}^{{commit}}")
    whole = FOLDER / f"{commit[:12]}-torch-{version('torch')}.json"
    if whole.exists():
        return whole
    part = hashlib.sha256(only.encode()).hexdigest()[:8]
    file = whole.with_suffix(f".{part}.json") if only else whole
    if not file.exists():
        print(f"Building and recording {commit[:12]}", file=sys.stderr)
        site = FOLDER / "site"
        check_out(commit)
        install(site)
        tool = [sys.executable, str(TREE / "tools" / "kernel_diff.py")]
        command = [*tool, "record", str(file), f"--only={only}", f"--jobs={jobs}"]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    return file
