"""Translates a call of a user's Triton kernel."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import fx

from fusewire import _torch
from fusewire._graph import CPU, NO_VALUE, Argument, Effect, KernelConfig, Node, UserKernel
from fusewire._importer.operation import Operation
from fusewire._importer.values import Values, is_native, traced_value
from fusewire._support.source_lines import module_path, printable, source_line

if TYPE_CHECKING:
    from fusewire._importer.fx_import import Importer

OPERATOR = "triton_kernel_wrapper_functional"
STORAGES = "fusewire_storages"
NUMBERS = {int: int, float: float, bool: bool}
NUMBERS |= {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
# Neither is 1 or a multiple of 16, so Triton assumes nothing of them but their types.
PLAIN_SMALL, PLAIN_LARGE = 3, 2**32 + 3


class Untranslatable(Exception):
    """PyTorch then runs the kernel."""


def storages_of(named: Mapping[str, Any]) -> dict[str, int]:
    tensors = {
        name: traced_value(given) for name, given in named.items() if is_native(traced_value(given))
    }
    return {name: _torch.storage_identity(tensor) for name, tensor in tensors.items()}


def note_storages(graph: fx.Graph) -> None:
    """Once equal nodes are merged, tensors that were apart in eager may seem to share memory."""
    for node in graph.nodes:
        if getattr(node.target, "__name__", None) == OPERATOR:
            named: Any = node.kwargs["kwargs"]
            node.meta.setdefault(STORAGES, storages_of(named))


class Arguments:
    """The arguments of a call. Triton learns only types from their `samples`."""

    def __init__(self, values: Values) -> None:
        self.translated: list[Argument] = []
        self.names: list[str] = []
        self.samples: list[int] = []
        self.devices: set[int] = set()
        self._values = values

    def add(self, name: str, given: Any, block: tuple[int, ...] = ()) -> Any:
        """What stands for it among Triton's arguments."""
        from fusewire._triton import Given

        value = traced_value(given)
        if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
            if isinstance(given, fx.Node):
                raise Untranslatable
            return tuple(self.add(name, item) for item in given)
        is_tensor = isinstance(value, torch.Tensor)
        if not is_tensor and type(value) not in NUMBERS:
            if isinstance(given, fx.Node) or isinstance(value, tuple):
                raise Untranslatable
            return given
        if is_tensor and not (is_native(value) and isinstance(given, fx.Node)):
            raise Untranslatable
        if type(value) is int and not -(2**63) <= value < 2**63:
            raise Untranslatable
        place = len(self.translated)
        self.translated.append(self._values.argument(given))
        self.names.append(printable(name))
        self.samples.append(sample_for(value))
        if is_tensor:
            self.devices.add(self._values.device_id(value.device))
        for number in (*value.shape, *value.stride()) if block else ():
            self.add(name, number)
        return Given(place, value.dtype if is_tensor else NUMBERS[type(value)], block)


def sample_for(value: Any) -> int:
    if isinstance(value, torch.SymInt):
        hint = _torch.hint_of(value, _torch.expression_of(value)) or 0
        return PLAIN_SMALL if -(2**31) <= hint < 2**31 else PLAIN_LARGE
    return int(value) if isinstance(value, int) else PLAIN_SMALL


def blocks_of_descriptors(op: Operation) -> dict[str, tuple[int, ...]]:
    blocks = {}
    for name, (form, details) in (op.kwargs["tma_descriptor_metadata"] or {}).items():
        if form != "stable" or not all(type(size) is int for size in details[0]):
            raise Untranslatable
        blocks[name] = tuple(details[0])
    return blocks


def describe_kernel(importer: "Importer", op: Operation, arguments: Arguments) -> UserKernel:
    from fusewire import _triton

    if not _torch.TRITON:
        raise Untranslatable
    kernel, constants = _torch.triton_kernel_of(op.kwargs)
    found = _triton.unwrapped(kernel)
    if found is None:
        raise Untranslatable
    function = found.function
    blocks = blocks_of_descriptors(op)
    variable = {p.name for p in function.params if not p.is_constexpr}

    def stand_ins(named: Mapping[str, Any]) -> dict[str, Any]:
        if any(isinstance(v, fx.Node) for k, v in named.items() if k not in variable):
            raise Untranslatable
        return {
            k: arguments.add(k, v, blocks.get(k, ())) if k in variable else v
            for k, v in named.items()
        }

    defaults = {p.name: p.default for p in function.params if p.has_default}
    common = stand_ins({**defaults, **constants, **op.kwargs["kwargs"]})
    settings = [common | stand_ins(config) for config in found.configs]
    if len(arguments.devices) != 1 or CPU in arguments.devices:
        raise Untranslatable
    architecture = importer.services.gpu_platform(min(arguments.devices)).target.architecture
    if blocks and architecture < _triton.FIRST_WITH_TENSOR_MAPS:
        raise Untranslatable
    make_compiler = importer.services.triton_compiler or _triton.Compiler
    compiler = make_compiler(function, settings, architecture)

    grids = op.kwargs["grid"]
    configs: list[KernelConfig] = []
    usable = []
    for number, setting in enumerate(settings):
        grid = [arguments.add("grid", size).place for size in grids[number % len(grids)]]
        source, parameters = compiler.source(number, arguments.samples)
        text = compiler.front_end(number, source)
        if text is not None or (not configs and number == len(settings) - 1):
            configs.append(KernelConfig(text or "", parameters, grid))
            usable.append(setting)
    compiler.configs = usable
    keys = [common.get(name) for name in found.tuning_keys]
    sizes = [key.place for key in keys if isinstance(key, _triton.Given) and key.type is int]
    return UserKernel(printable(function.__name__), arguments.names, configs, sizes, compiler)


def translate(importer: "Importer", op: Operation) -> Any:
    values = importer.values
    arguments = Arguments(values)
    try:
        kernel = describe_kernel(importer, op, arguments)
    except Untranslatable:
        return NotImplemented

    storages = op.node.meta.get(STORAGES) or storages_of(op.kwargs["kwargs"])
    changed = list(op.traced or ())
    if not set(changed) <= storages.keys():
        return NotImplemented
    groups = list(dict.fromkeys(storages[name] for name in changed))
    sharing = [name for name in storages if name not in changed and storages[name] in groups]
    places = {name: arguments.names.index(printable(name)) for name in (*changed, *sharing)}
    results = [values.add(op.traced[name]) for name in changed]
    importer.append(
        Node(
            name=f"triton.{kernel.name}",
            source=source_line(op.node.meta.get("stack_trace") or ""),
            module=module_path(op.node.meta),
            callee=values.in_table(kernel),
            effect=int(Effect.NONE if changed else Effect.ORDERED),
            is_host_call=False,
            arguments=arguments.translated,
            keywords=[],
            results=results + [NO_VALUE] * len(sharing),
            written=[(place, groups.index(storages[name])) for name, place in places.items()],
        )
    )
    return {name: ("value", value) for name, value in zip(changed, results, strict=True)}
