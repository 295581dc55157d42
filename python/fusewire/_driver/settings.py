"""What the user passed to torch.compile, and what Inductor's names mean among its options."""

import difflib
import functools
import logging
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from fusewire import _core, _torch
from fusewire._torch.inductor import inductors_defaults

log = logging.getLogger("fusewire")

COUNTERPARTS = {
    "aten_distributed_optimizations.collective_bucketing": "bucket_collectives",
    "aten_distributed_optimizations.enable_overlap_scheduling": "overlap",
    "fallback_random": "eager_random",
    "nan_asserts": "check_finite",
    "reorder_for_compute_comm_overlap": "overlap",
    "triton.cudagraphs": "cuda_graphs",
    "triton.debug_sync_kernel": "synchronize",
    "triton.mix_order_reduction": "mixed_reductions",
}
AUTOTUNING = (
    "benchmark_fusion",
    "coordinate_descent_tuning",
    "max_autotune",
    "max_autotune_gemm",
    "max_autotune_pointwise",
)
# A program that sets one of these expects it to compute something else, or to be built otherwise.
CHANGING = re.compile(r".*custom_.*(pass|fn).*|freezing.*|aot_inductor\..*|fx_wrapper")
CHUNK_MIB_UNDER_A_BUDGET = 128


class Settings(NamedTuple):
    mode: str
    options: dict[str, Any]
    allows_tf32: bool

    def parsed(self) -> _core.Options:
        return _core.Options.parse(*self)


@functools.cache
def note_ignored(names: tuple[str, ...]) -> None:
    log.warning("Fusewire ignores these options, which only tune Inductor: %s", ", ".join(names))


def unknown_option(name: Any, inductors: Mapping[str, Any]) -> _core.Error:
    ours = _core.Options.names()
    nearest = difflib.get_close_matches(str(name), [*ours, *inductors], n=1)
    hint = f' Did you mean "{nearest[0]}"?' if nearest else ""
    return _core.Error(f'Fusewire has no option "{name}".{hint} The options are: {", ".join(ours)}')


def settings_of(mode: str | None, given: Mapping[str, Any], allows_tf32: bool) -> Settings:
    """One of our own options wins over its counterpart."""
    ours = {name: value for name, value in given.items() if name in _core.Options.names()}
    others = {str(name).replace("-", "_"): given[name] for name in given if name not in ours}
    inductors = inductors_defaults() if others else {}
    ignored = []
    for name, value in others.items():
        if name in COUNTERPARTS:
            if value is not None:
                ours.setdefault(COUNTERPARTS[name], bool(value))
        elif name in AUTOTUNING:
            mode = "max-autotune" if value else mode
        elif name not in inductors:
            raise unknown_option(name, inductors)
        elif CHANGING.fullmatch(name) and value and value != inductors[name]:
            raise _core.Error(
                f"Inductor's option {name!r} would change the program, and Fusewire has no "
                'counterpart of it. Leave it out, or compile this function with backend="inductor"'
            )
        else:
            ignored.append(name)
    if _torch.memory_budget() < 1:
        ours.setdefault("chunk_mib", CHUNK_MIB_UNDER_A_BUDGET)
    if not torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction:
        ours.setdefault("round_partial_sums", False)
    if ignored:
        note_ignored(tuple(ignored))
    return Settings(mode or "default", ours, allows_tf32)
