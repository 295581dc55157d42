"""One call in a traced graph, and what its schema and tags say about it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import fx

from fusewire import _torch
from fusewire._graph import Effect, Hazard
from fusewire._importer import saving_functions
from fusewire._importer.table import Callee
from fusewire._importer.values import Translated

aten = torch.ops.aten

# Later code may rely on the ranges of sizes that these check.
SIZE_CHECKS = (
    aten._assert_scalar.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)


def is_flat(argument: Any) -> bool:
    return isinstance(argument, Translated) or not isinstance(argument, list | tuple | dict | slice)


@dataclass(frozen=True)
class Operation:
    """`traced` is what it gave in tracing, and `settings` are further fields of its Node."""

    node: fx.Node
    target: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    traced: Any
    settings: Mapping[str, Any] = field(default_factory=dict)

    def calling(self, target: Any, *args: Any, traced: Any = None, **settings: Any) -> "Operation":
        """Another call, from the same line of source."""
        return Operation(self.node, target, args, {}, traced, settings)

    def setting(self, **more: Any) -> "Operation":
        return replace(self, settings={**self.settings, **more})

    @property
    def is_operator(self) -> bool:
        return isinstance(self.target, _torch.OpOverload | _torch.HigherOrderOperator)

    @property
    def name(self) -> str:
        plain = str(self.target)
        return plain if self.is_operator else getattr(self.target, "__name__", plain)

    @property
    def is_host_call(self) -> bool:
        """True for bookkeeping, which no report lists."""
        marks = ("aten.sym_", "aten._local_scalar_dense.", "aten._assert_scalar.", "streams.")
        return not self.is_operator or self.name.startswith(marks)

    @property
    def effect(self) -> Effect:
        target = self.target
        if isinstance(target, _torch.HigherOrderOperator):
            return Effect.ORDERED
        if not isinstance(target, _torch.OpOverload):
            return Effect.NONE
        schema = _torch.schema_of(target)
        # We do not know until when a collective that is left to PyTorch uses its tensors.
        is_barrier = target.namespace == "streams" or "c10d" in target.namespace
        if is_barrier or (schema.is_mutable and "mutations" not in self.settings):
            return Effect.MUTATES
        is_random = torch.Tag.nondeterministic_seeded in target.tags
        is_silent = bool(schema.returns) or schema.is_mutable
        return Effect.ORDERED if is_random or not is_silent else Effect.NONE

    @property
    def hazard(self) -> Hazard:
        if not isinstance(self.target, _torch.OpOverload):
            return Hazard.NONE
        holds = {
            Hazard.TAGGED_UNSAFE: torch.Tag.cudagraph_unsafe in self.target.tags,
            Hazard.RANDOM: self.is_random,
            Hazard.MAY_COMMUNICATE: self.may_communicate,
        }
        return Hazard(sum(hazard for hazard in holds if holds[hazard]))

    @property
    def is_random(self) -> bool:
        # Attention has the tag whether or not it drops anything, and its backward never.
        if "attention" in self.name:
            parameters = _torch.schema_of(self.target).arguments
            for parameter, given in zip(parameters, self.flattened()[1], strict=True):
                if parameter.name == "dropout_p":
                    return bool(given != 0)
        return torch.Tag.nondeterministic_seeded in self.target.tags

    @property
    def may_communicate(self) -> bool:
        namespace = self.target.namespace
        is_custom = namespace not in ("aten", "prims") and "c10d" not in namespace
        return is_custom and _torch.is_distributed()

    @property
    def needs_contiguous(self) -> bool:
        return torch.Tag.needs_contiguous_strides in getattr(self.target, "tags", ())

    def flattened(self) -> tuple[Any, list[Any], list[str]]:
        """The callee, all arguments in the schema's order, and the names that the last need."""
        if not isinstance(self.target, _torch.OpOverload):
            return self._without_containers()
        parameters = _torch.schema_of(self.target).arguments
        rest = [self.kwargs.get(p.name, p.default_value) for p in parameters[len(self.args) :]]
        keywords = [p.name for p in parameters if p.kwarg_only]
        return Callee(self.target), [*self.args, *rest], keywords

    def _without_containers(self) -> tuple[Callable[..., Any], list[Any], list[str]]:
        """A target with no schema may take values in any container, so it gets them one by one."""
        target = self.target
        if target in saving_functions.FUNCTIONS or (
            not self.kwargs and all(map(is_flat, self.args))
        ):
            return target, list(self.args), []
        template = (tuple(self.args), dict(self.kwargs))
        indices: dict[fx.Node, int] = {}
        fx.map_arg(template, lambda given: indices.setdefault(given, len(indices)))

        def call(*values: Any) -> Any:
            args, kwargs = fx.map_arg(template, lambda given: values[indices[given]])
            return target(*args, **kwargs)

        return call, list(indices), []
