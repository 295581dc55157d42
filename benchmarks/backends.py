"""The backends as the command line names them, and what Fusewire's report says of a compile."""

import contextlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch

from workload import Workload

# `trace` is Dynamo and AOTAutograd with no code generation: the floor of compile time.
ALIASES = {"trace": "aot_eager_decomp_partition"}
# A recipe holds the options that experts give a backend for one job.
RECIPES = {"inductor:decoding": {"triton.cudagraphs": True, "coordinate_descent_tuning": True}}


def settings_of(backend: str) -> dict[str, Any]:
    """torch.compile's arguments for `name`, `name:mode` or `name:option=value:option=value`."""
    name, *parts = backend.split(":")
    settings: dict[str, Any] = {"backend": ALIASES.get(name, name)}
    if backend in RECIPES:
        return settings | {"options": RECIPES[backend]}
    if not parts:
        return settings
    if name in ("eager", "trace"):
        raise ValueError(f"{backend}: {name} takes no mode or option")
    if len(parts) == 1 and "=" not in parts[0]:
        return settings | {"mode": parts[0]}
    options = {}
    for part in parts:
        option, _, value = part.partition("=")
        try:
            options[option] = json.loads(value)
        except json.JSONDecodeError:
            raise ValueError(
                f"{backend}: {part!r} is not an option with a JSON value, like fusion=false"
            ) from None
    return settings | {"options": options}


def check(backends: list[str]) -> None:
    """Raises a ValueError for a list that cannot be run. Each backend checks its own options."""
    known = torch.compiler.list_backends(exclude_tags=())
    for backend in backends:
        if (name := settings_of(backend)["backend"]) not in known:
            usual = ", ".join(["eager", *ALIASES, *torch.compiler.list_backends()])
            raise ValueError(f"no backend is named {name!r}. There are: {usual}")
        if backends.count(backend) > 1:
            raise ValueError(f"the backend {backend} is listed twice")


def compiled(work: Workload, backend: str, dynamic: bool = False) -> Callable[..., Any]:
    if backend == "eager":
        return work.fn
    if backend.startswith("inductor") and not torch.cuda.is_initialized():
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        if not pick_vec_isa():
            raise RuntimeError("Inductor fell back to scalar code here, so it is no fair peer")
    return torch.compile(work.fn, dynamic=dynamic, fullgraph=work.fullgraph, **settings_of(backend))


@contextlib.contextmanager
def reported(backend: str) -> Iterator[dict[str, Any]]:
    """Yields fields that are filled in on leaving. They stay empty for any backend but ours."""
    fields: dict[str, Any] = {}
    if not backend.startswith("fusewire"):
        yield fields
        return
    import fusewire

    with fusewire.explain() as report:
        yield fields
    graphs = report.to_dict()["graphs"]
    stages: dict[str, float] = defaultdict(float)
    for graph in graphs:
        for stage, seconds in graph["seconds"].items():
            stages[stage] += seconds
    fallbacks = Counter(call["operator"] for graph in graphs for call in graph["fallbacks"])
    kernels = sum(len(graph["kernels"]) for graph in graphs)
    fields.update(
        graphs=len(graphs), kernels=kernels, fallbacks=dict(fallbacks), stages=dict(stages)
    )
