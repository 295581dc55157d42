"""Prints docs/operators.md, from the compiler's rules and PyTorch's list of Core ATen operators."""

import textwrap
from collections.abc import Iterable
from typing import Any

import torch

from fusewire import _core

# What the executor answers itself.
SERVICES = ("aten.sym_", "aten._local_scalar_dense.")


def all_operators() -> list[Any]:
    names = (
        n.removeprefix("aten::")
        for n in torch._C._dispatch_get_all_op_names()
        if n.startswith("aten::")
    )
    parts = (name.partition(".") for name in sorted(names))
    return [
        getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in parts
    ]


def has_rule(operator: Any, rules: list[str]) -> bool:
    return str(operator) in rules or str(operator.overloadpacket) in rules


def is_traced_away(operator: Any) -> bool:
    return operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)


def listed(names: Iterable[Any]) -> str:
    short = sorted({str(name).removeprefix("aten.").removesuffix(".default") for name in names})
    return textwrap.fill(", ".join(f"`{name}`" for name in short), 100)


def page() -> str:
    rules, libraries = _core.lowered_operators(), _core.library_operators()
    core = [operator for operator in all_operators() if torch.Tag.core in operator.tags]
    ours = [operator for operator in core if not has_rule(operator, libraries)]
    lowered = [op for op in ours if has_rule(op, rules) or str(op).startswith(SERVICES)]
    traced_away = [op for op in ours if op not in lowered and is_traced_away(op)]
    fallbacks = [op for op in ours if op not in lowered + traced_away]
    core_names = {str(name) for op in core for name in (op, op.overloadpacket)}
    share = f"{len(lowered)} ({len(lowered) / len(ours):.0%})"
    return f"""# Operators

`make docs` writes this page.

Of the {len(ours)} Core ATen operators that are not library calls, {share} are lowered to loops,
views or size arithmetic. PyTorch traces {len(traced_away)} more as operators that are lowered, and
{len(fallbacks)} fall back.

## Fallbacks

PyTorch runs these, and any operator that this page does not list, such as those of linear algebra:

{listed(fallbacks)}

A lowered operator falls back too for sparse and quantized tensors, for more than 12 dimensions, and
when it copies between devices. Of complex tensors, only views, copies, sums and products are
lowered. A few operators decline some arguments, and the report says why:

| Operator | Lowered for |
|---|---|
| `sort` | Rows of constant length to 256 on a CPU, and to 4,096 on a GPU, or 32 in 64 bits |
| `topk` | Such rows in `float32`, to 512 on a GPU; up to 16 of longer ones, to 4,096 there |
| | On a GPU, up to 511 of a much longer last dimension, in half types too |
| `histc` | A range that is given |

## Library calls

Most matmuls may be [generated](products.md) instead, and so may
[convolutions](convolutions.md) and [attention](attention.md).

{listed(libraries)}

## Lowered: Core ATen

{listed(lowered)}

Traced as other operators:

{listed(traced_away)}

## Lowered: backward forms and others

{listed(rule for rule in rules if rule not in core_names)}
"""


if __name__ == "__main__":
    print(page(), end="")
