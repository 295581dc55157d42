"""Translates operators that take graphs or other operators as arguments.

A translation returns NotImplemented for a form that it does not know. PyTorch then runs the whole.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import fx

from fusewire import _torch
from fusewire._graph import Effect
from fusewire._importer import user_kernels
from fusewire._importer.operation import Operation
from fusewire._importer.values import Translated, is_native, leaves, traced_value, value_ids
from fusewire._runtime import host

if TYPE_CHECKING:
    from fusewire._importer.fx_import import Importer

ORDERED = int(Effect.ORDERED)


def traced_values(given: Any) -> Any:
    return fx.map_arg(given, traced_value)


def control_flow(
    importer: "Importer", op: Operation, builtin: str, bodies: Sequence[Any], *arguments: Any
) -> Any:
    if not all(isinstance(importer.attribute(body), fx.GraphModule) for body in bodies):
        return NotImplemented
    indices = [importer.body(body) for body in bodies]
    effect = op.settings.get("effect", int(Effect.NONE))
    op = op.setting(builtin=builtin, bodies=indices, effect=effect)
    return importer.add_node(op, None, list(arguments), [])


def cond(importer: "Importer", op: Operation) -> Any:
    predicate, yes, no, operands = op.args
    return control_flow(importer, op, "cond", (yes, no), predicate, operands)


def while_loop(importer: "Importer", op: Operation) -> Any:
    condition, body, carried, constant = op.args[:4]
    builtin = "while" if op.name == "while_loop" else "stacked_while"
    return control_flow(importer, op, builtin, (condition, body), carried, constant)


def scan(importer: "Importer", op: Operation) -> Any:
    body, *lists = op.args[:4]
    carried, sliced, constant = lists if op.name == "scan" else ([], *lists)
    # With no step, nothing would tell the executor the shapes of the results.
    whole = traced_values(sliced[0]) if sliced else None
    if not isinstance(whole, torch.Tensor) or not _torch.statically_known_true(whole.shape[0] > 0):
        return NotImplemented
    return control_flow(importer, op, "scan", (body,), carried, sliced, constant)


def invoke_subgraph(importer: "Importer", op: Operation) -> Any:
    body, _identifier, *operands = op.args
    return control_flow(importer, op, "invoke", (body,), operands)


def with_effects(importer: "Importer", op: Operation) -> Any:
    """The operator is ordered among all effects, so its token has nothing left to do."""
    token, target, *args = op.args
    inner = replace(op, target=target, args=args, traced=list(op.traced[1:]))
    results: Any = importer.add(inner.setting(effect=ORDERED))
    return [importer.values.argument(token), *results]


def auto_functionalized(importer: "Importer", op: Operation) -> Any:
    """The mutating operator again, on new versions of the tensors that its arguments view."""
    bases = op.kwargs["_all_bases"]
    returned, new_bases = op.traced[: -len(bases)], op.traced[-len(bases) :]
    if not bases or not all(map(is_native, new_bases)):
        return NotImplemented
    target = op.args[0]
    if not isinstance(target, _torch.OpOverload) and target.name() not in MAY_MUTATE:
        return NotImplemented
    values = importer.values
    before = value_ids(values.argument(bases))
    after = [values.add(base) for base in new_bases]
    args, kwargs = _torch.restore_mutable_arguments(
        target,
        {**op.kwargs, "_op_schema": importer.attribute(op.kwargs.get("_op_schema"))},
        traced_values(op.kwargs),
        new_bases,
        lambda view: Translated(("value", values.add(view))),
    )
    inner = replace(op, target=target, args=args, kwargs=kwargs, traced=list(returned))
    results: Any = importer.add(inner.setting(mutations=list(zip(before, after, strict=True))))
    return [*results, *(("value", value) for value in after)]


def control_deps(importer: "Importer", op: Operation) -> Any:
    after, body, *arguments = op.args
    module = importer.attribute(body)
    is_traced = isinstance(module, fx.GraphModule) and all(
        "val" in node.meta or node.op != "call_function" or str(node.target).startswith("streams.")
        for node in module.graph.nodes
    )
    return importer.inline(module, arguments, after) if is_traced else NotImplemented


def replayed(op: Operation, target: Any, args: Sequence[Any]) -> tuple[Operation, torch.device]:
    kwargs = {name: value for name, value in op.kwargs.items() if name != "rng_state"}
    traced = _torch.run_on_fakes(target, *traced_values((args, kwargs)))
    inner = replace(op, target=target, args=args, kwargs=kwargs, traced=traced)
    return inner.setting(is_replayed=True), next(leaves(traced)).device


def run_and_save_rng_state(importer: "Importer", op: Operation) -> Any:
    inner, device = replayed(op, op.args[0], op.args[1:])
    state = importer.add(op.calling(host.rng_state, device, traced=object(), effect=ORDERED))
    return [state, importer.add(inner)]


def run_with_rng_state(importer: "Importer", op: Operation) -> Any:
    state, target, *args = (
        op.args if "rng_state" not in op.kwargs else (op.kwargs["rng_state"], *op.args)
    )
    inner, device = replayed(op, target, args)
    op.node.meta["val"] = inner.traced

    def swap(given: Any) -> Any:
        call = op.calling(host.swap_rng_state, given, device, traced=object(), effect=ORDERED)
        return importer.add(call)

    previous = swap(state)
    result = importer.add(inner)
    swap(Translated(previous))
    return result


def flex_attention(importer: "Importer", op: Operation) -> Any:
    """Arguments are in the order of `Arg` in flex.cpp. The last is for PyTorch's own form."""
    count = 7 if op.name.endswith("backward") else 3
    *graphs, mask, scale, _options, of_score_mod, of_mask_mod = op.args[count:]
    graphs.insert(1, mask[-1])
    if op.kwargs or not all(isinstance(importer.attribute(g), fx.GraphModule) for g in graphs):
        return NotImplemented
    call, values, _ = op.flattened()
    described = [*op.args[:3], scale, mask[2:6], mask[-3:-1], of_score_mod, of_mask_mod]
    op = op.setting(bodies=list(map(importer.body, graphs)), effect=int(Effect.NONE))
    arguments = [*described, *op.args[3:count], values]
    return importer.add_node(op, lambda *given: call(*given[-1]), arguments, [])


MAY_MUTATE = ("cond", "invoke_subgraph")
RUNNING_ON_FAKES = (auto_functionalized, run_and_save_rng_state, run_with_rng_state)
TRANSLATIONS: dict[str, Callable[["Importer", Operation], Any]] = {
    "auto_functionalized_v2": auto_functionalized,
    "cond": cond,
    "control_deps": control_deps,
    "flex_attention": flex_attention,
    "flex_attention_backward": flex_attention,
    "graphsafe_run_with_rng_state": run_with_rng_state,
    "invoke_subgraph": invoke_subgraph,
    "map_impl": scan,
    "run_and_save_rng_state": run_and_save_rng_state,
    "run_with_rng_state": run_with_rng_state,
    "scan": scan,
    user_kernels.OPERATOR: user_kernels.translate,
    "while_loop": while_loop,
    "while_loop_stack_output": while_loop,
    "with_effects": with_effects,
}


def translate(importer: "Importer", op: Operation) -> Any:
    translation = TRANSLATIONS.get(op.target.name())
    if translation in RUNNING_ON_FAKES and not _torch.WRAPPED_OPERATORS:
        return NotImplemented
    return NotImplemented if translation is None else translation(importer, op)
