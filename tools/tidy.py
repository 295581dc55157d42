"""Runs clang-tidy on C++ sources, several at a time.

    python tools/tidy.py build/cmake src/ir/*.cpp

Most of a run goes to the standard headers, so neighbours are checked as one text. Where that fails,
from a finding or from two private names that clash, each half is checked again.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

FILES_IN_A_BATCH = 10
# A directive makes the check for repeated includes start anew.
SEPARATOR = "\n#define FW_NEXT_FILE\n#undef FW_NEXT_FILE\n"


def run_tidy(build: Path, source: Path, *flags: str) -> str:
    """Its findings, or nothing."""
    command = ["clang-tidy", "--quiet", f"-p={build}", *flags, str(source)]
    done = subprocess.run(command, capture_output=True, text=True)
    return f"{source}:\n{done.stdout}{done.stderr}" if done.returncode else ""


def findings(build: Path, files: list[Path]) -> str:
    if len(files) == 1:
        return run_tidy(build, files[0])
    folder = files[0].parent
    config = next(filter(Path.exists, (above / ".clang-tidy" for above in files[0].parents)))
    with tempfile.TemporaryDirectory() as scratch:
        # An unknown file gets the flags of the one whose path is most like its own.
        joined = Path(scratch, folder.name, files[0].name)
        joined.parent.mkdir()
        joined.write_text(SEPARATOR.join(file.read_text() for file in files))
        if not run_tidy(build, joined, f"--config-file={config}", f"--extra-arg=-iquote{folder}"):
            return ""
    half = len(files) // 2
    return findings(build, files[:half]) + findings(build, files[half:])


def batches_of(files: list[Path]) -> list[list[Path]]:
    ordered = sorted((file.resolve() for file in files), key=lambda file: (file.parent, file.name))
    folders = [list(group) for _, group in groupby(ordered, lambda file: file.parent)]
    return [
        folder[first : first + FILES_IN_A_BATCH]
        for folder in folders
        for first in range(0, len(folder), FILES_IN_A_BATCH)
    ]


def without_precompiled_headers(commands: str) -> str:
    """They are the compiler's, which clang-tidy may not be able to read."""
    return re.sub(r'(-Xclang )?-include(-pch)? (-Xclang )?[^\s"]*cmake_pch[^\s"]*', "", commands)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as build,
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        commands = (args.build / "compile_commands.json").read_text()
        Path(build, "compile_commands.json").write_text(without_precompiled_headers(commands))
        batches = batches_of(args.files)
        found = "".join(pool.map(lambda batch: findings(Path(build), batch), batches))
    print(found, end="")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
