"""The program of the files in tests/saved, which every later release must load.

Run it with torch 2.11 to add files for a new format. Never write one again.
"""

import pickle

import torch
import torch.nn.functional as F

from fusewire._saved.archive import FORMAT
from harness.paths import ROOT

FOLDER = ROOT / "tests" / "saved"
FILES = sorted(FOLDER.glob("*.pickle"))


def block(x, w, rows):
    hidden = F.layer_norm(x @ w, (8,)).relu() * torch.tensor([0.5] * 8, device=x.device)
    return (hidden + 1).log_softmax(-1)[rows] * 2


def arguments(trains):
    x, w = (torch.randn(n, 8, requires_grad=trains) for n in (6, 8))
    return x, w, torch.randint(6, (20,))


if __name__ == "__main__":
    torch._dynamo.config.enable_aot_compile = True
    for kind in ("inference", "training"):
        compiled = torch.compile(block, backend="fusewire", fullgraph=True)
        graph = compiled.aot_compile((arguments(kind == "training"), {}))._artifacts.compiled_fn
        # This pair is what PyTorch puts into its file.
        pair = type(graph).deserialize_compile_artifacts, graph.data
        with open(FOLDER / f"format{FORMAT}_{kind}.pickle", "xb") as file:
            pickle.dump(pair, file)
