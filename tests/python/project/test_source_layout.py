"""Folders are small, and each C++ folder includes only those before it."""

import re

import pytest

from harness.paths import ROOT

SOURCE = ROOT / "src"
ORDER = [
    *("support", "symbolic", "ir", "lower", "userkernel", "tiling", "schedule", "partition"),
    *("codegen", "runtime", "jit", "driver"),
]
COMPILER = {"lower", "tiling", "schedule", "partition", "codegen"}
MOST_MODULES = 24


def included_by(folder):
    texts = (file.read_text() for file in (SOURCE / folder).rglob("*.[ch]*"))
    return {name for text in texts for name in re.findall(r'#include "(\w+)/', text)}


def test_every_folder_has_its_place():
    assert {folder.name for folder in SOURCE.iterdir()} == set(ORDER)


@pytest.mark.parametrize("folder", ORDER)
def test_a_folder_includes_only_earlier_ones(folder):
    assert included_by(folder) <= set(ORDER[: ORDER.index(folder) + 1])


def test_the_runtime_holds_no_compiler():
    assert not included_by("runtime") & COMPILER
    assert included_by("userkernel") <= {"support", "symbolic", "ir", "userkernel"}


def test_no_folder_is_crowded():
    modules = {}
    for top in ("src", "bindings", "python", "tests", "benchmarks", "tools"):
        for file in (ROOT / top).rglob("*"):
            if file.suffix in (".cpp", ".h", ".py") and file.stem != "__init__":
                modules.setdefault(file.parent, set()).add(file.stem)
    assert len(modules) > 40
    assert not [folder for folder, names in modules.items() if len(names) > MOST_MODULES]


def test_no_pass_after_lowering_reads_the_name_of_a_call():
    """Passes go by a call's kind. They may give a new call a name, and show one to the user."""
    test = r'[cC]all(\(\))?(\.|->)name(\.(r?find|starts_with|ends_with)| [=!]= ")|"(aten|prims)\.'
    found = [
        f"{file.name}: {line.strip()}"
        for folder in ["ir", *ORDER[ORDER.index("lower") + 1 :]]
        for file in (SOURCE / folder).rglob("*.[ch]*")
        for line in file.read_text().splitlines()
        if re.search(test, line.split("//")[0]) and ".name = " not in line
    ]
    assert not found
