"""Each part of the Python package imports only the parts before it."""

import ast

import pytest

from harness.paths import ROOT

PACKAGE = ROOT / "python" / "fusewire"
LAYERS = [
    *("_graph", "_core", "_torch", "_triton", "_support", "_runtime", "_inspection", "_importer"),
    *("_tracing", "_autograd", "_report", "_driver", "_saved", "_backend", "_cli"),
]


def parts_imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (path[1] for path in paths if path[0] == "fusewire" and len(path) > 1)


@pytest.mark.parametrize(
    "part", sorted(path.stem for path in PACKAGE.glob("_[a-z]*") if path.suffix in ("", ".py"))
)
def test_a_part_imports_only_earlier_ones(part):
    files = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
    imported = {name for file in files for name in parts_imported_by(file)}
    assert files
    assert imported <= set(LAYERS[: LAYERS.index(part) + 1])
