"""What it takes to trace a nested region once, and to copy that trace for each call."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from fusewire._torch import outside_tracing, without_guards
from fusewire._torch.names import Feature

REGIONS = Feature(
    "the inlining of nested regions",
    invoke="torch:ops.higher_order.invoke_subgraph",
    schema_of="torch:ops.higher_order.invoke_subgraph.gen_schema",
    FakeTensor="torch._subclasses.fake_tensor:FakeTensor",
    set_conj="torch._C:_set_conj",
    set_neg="torch._C:_set_neg",
)


def with_one_schema_each() -> contextlib.AbstractContextManager[Any]:
    """PyTorch traces a region again at each call, only to learn if it changes its operands."""
    schemas: dict[Any, Any] = {}

    def schema_of(body: Any, identifier: str | None, *operands: Any) -> Any:
        key = body, identifier, *map(type, operands)
        if not isinstance(body, torch.fx.GraphModule):
            return REGIONS.schema_of(body, identifier, *operands)
        if key not in schemas:
            schemas[key] = REGIONS.schema_of(body, identifier, *operands)
        return schemas[key]

    if not REGIONS:
        return contextlib.nullcontext()
    return mock.patch.object(REGIONS.invoke, "gen_schema", schema_of)


@contextlib.contextmanager
def making_fakes(model: Any) -> Iterator[None]:
    """A context for the two functions below. It adds no guard to those of the fake `model`."""
    with outside_tracing(), without_guards(model):
        yield


def storage_like(fake: Tensor) -> torch.UntypedStorage:
    size = fake.untyped_storage().nbytes()
    return torch.empty(size, dtype=torch.uint8, device="meta").untyped_storage()


def on_storage(fake: Any, storage: torch.UntypedStorage, offset: Any) -> Tensor:
    """A fake tensor like this one, but elsewhere."""
    meta = torch.empty(0, dtype=fake.dtype, device="meta")
    meta.set_(storage, offset, fake.shape, fake.stride())
    REGIONS.set_conj(meta, fake.is_conj())
    REGIONS.set_neg(meta, fake.is_neg())
    return REGIONS.FakeTensor(fake.fake_mode, meta, fake.device)
