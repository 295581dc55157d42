"""Drives Triton's compiler. Every private Triton name that Fusewire uses is here."""

import functools
import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget, Language
from triton.compiler import ASTSource, make_backend
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import JITFunction, MockTensor, create_function_from_signature
from triton.tools.tensor_descriptor import TensorDescriptor

from fusewire import _torch
from fusewire._graph import Binary, Parameter, TensorMap

# Triton's autotuner passes over a config that raises one of these.
UNUSABLE = (CompileTimeAssertionFailure, OutOfResources, PTXASError)
NUMBER_TYPES = {"u1": "bool", "i1": "bool", "fp16": "f16", "fp32": "f32", "fp64": "f64"}
# Where Triton's numbers for the types of a tensor map differ from the driver's.
DRIVERS_TYPES = {8: 10, 9: 8, 10: 9}
FIRST_WITH_TENSOR_MAPS = 90
MOST_REMEMBERED = 512
COLUMNS_OF_TENSOR_MEMORY = 512


@dataclass(frozen=True)
class Given:
    """An argument that has its value at run time, from `place` among those of the call."""

    place: int
    # A dtype for a tensor, and else int, float or bool.
    type: Any
    # The block of a tensor descriptor, whose sizes and strides are the arguments that follow.
    block: tuple[int, ...] = ()

    def sample(self, values: Sequence[int]) -> Any:
        if not isinstance(self.type, torch.dtype):
            return self.type(values[self.place])
        if not self.block:
            return Address(self.type, values[self.place])
        with _torch.outside_tracing():
            base = torch.empty([*[1] * len(self.block), 16], dtype=self.type, device="cpu")[0]
        return TensorDescriptor.from_tensor(base, list(self.block))


class Address(MockTensor):  # type: ignore[misc]
    def __init__(self, dtype: torch.dtype, address: int) -> None:
        super().__init__(dtype)
        self.address = address

    def data_ptr(self) -> int:
        return self.address


class Unwrapped(NamedTuple):
    function: JITFunction
    configs: list[dict[str, Any]]
    tuning_keys: list[str]


def unwrapped(kernel: Any) -> Unwrapped | None:
    """The kernel without its decorators, or None if only Triton's own launcher can run it."""
    is_tuned = isinstance(kernel, Autotuner)
    function = kernel.fn if is_tuned else kernel
    if (
        type(function) is not JITFunction
        or function.pre_run_hooks
        or triton.knobs.compilation.instrumentation_mode
    ):
        return None
    if not is_tuned:
        return Unwrapped(function, [{}], [])
    if kernel.user_defined_pre_hook or any(config.pre_hook for config in kernel.configs):
        return None
    return Unwrapped(function, [config.all_kwargs() for config in kernel.configs], kernel.keys)


def generic_text(module: Any) -> str:
    """MLIR prints a module that fails verification in its generic form."""
    module.set_attr("generic", ir.builder(module.context).get_int32_attr(0))
    return str(module.str_nodebug()).replace(" {generic = 0 : i32}", "")


@functools.cache
def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="fusewire-")


def file_with(text: str, suffix: str) -> str:
    """Triton reads IR from files only, and remembers a file's hash by its name."""
    folder = Path(scratch_folder().name)
    path = folder / (hashlib.sha256(text.encode()).hexdigest() + suffix)
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as partial:
        partial.write(text)
    Path(partial.name).replace(path)
    return str(path)


_remembered: dict[tuple[str, str], str] = {}


class Compiler:
    """It mirrors TritonCompiler in src/userkernel/user_kernel.h.

    Each of `configs` has every argument and option by name. Where a binary is asked for, a str
    says why there is none.
    """

    def __init__(
        self, function: JITFunction, configs: list[dict[str, Any]], architecture: int
    ) -> None:
        self.function = function
        self.configs = configs
        self.target = GPUTarget("cuda", architecture, 32)
        self.backend = make_backend(self.target)
        self._bind = create_function_from_signature(
            function.signature, function.params, self.backend
        )

    def options(self, config: int) -> Any:
        named = {k: v for k, v in self.configs[config].items() if not isinstance(v, Given)}
        return self.backend.parse_options(self._with_debug(named))

    def _with_debug(self, named: Mapping[str, Any]) -> dict[str, Any]:
        is_on = named.get("debug", self.function.debug) or triton.knobs.runtime.debug
        return dict(named) if "debug" in self.function.arg_names else {**named, "debug": is_on}

    def source(self, config: int, values: Sequence[int]) -> tuple[ASTSource, list[Parameter]]:
        """The kernel as Triton specialises it for these values."""

        def sample(given: Any) -> Any:
            if isinstance(given, tuple):
                return tuple(map(sample, given))
            return given.sample(values) if isinstance(given, Given) else given

        named = self.configs[config]
        samples = {k: sample(v) if holds_given(v) else v for k, v in named.items()}
        bound, kinds, rest = self._bind(**samples)
        _, signature, constants, attributes = self.function._pack_args(
            self.backend, dict(rest), bound, kinds, rest
        )
        parameters = [
            parameter
            for p in self.function.params
            for parameter in self._parameters(
                signature[p.name],
                named[p.name],
                not (p.do_not_specialize or p.do_not_specialize_on_alignment),
            )
        ]
        return ASTSource(self.function, signature, constants, attributes), parameters

    def _parameters(self, kind: Any, given: Any, is_specialized: bool) -> Iterator[Parameter]:
        if isinstance(kind, tuple):
            for inner, item in zip(kind, given, strict=True):
                yield from self._parameters(inner, item, is_specialized)
        elif kind == "constexpr":
            return
        elif kind.startswith("tensordesc"):
            rank = len(given.block)
            yield Parameter("tensor_map", given.place, False)
            for i in range(2 * rank):
                yield Parameter("i32" if i < rank else "i64", given.place + 1 + i, False)
        else:
            name = "pointer" if kind.startswith("*") else NUMBER_TYPES.get(kind, kind)
            yield Parameter(name, given.place, is_specialized)

    def _context(self) -> Any:
        context = ir.context()
        ir.load_dialects(context)
        self.backend.load_dialects(context)
        return context

    def _after_stage(self, stage: str, module: Any, options: Any) -> str:
        stages: dict[str, Any] = {}
        self.backend.add_stages(stages, options, Language.TRITON)
        return generic_text(stages[stage](module, {"target": self.target, **vars(options)}))

    def parsed(self, text: str) -> Any:
        context = self._context()
        module = ir.parse_mlir_module(file_with(text, ".ttir"), context)
        module.context = context
        return module

    def front_end(self, config: int, source: ASTSource) -> str | None:
        """The kernel's IR. None if the config is unusable, empty if Triton has changed too much."""
        options = self.options(config)
        key = source.hash(), options.hash()
        if key in _remembered:
            return _remembered[key]
        try:
            functions = self.backend.get_codegen_implementation(options)
            modules = self.backend.get_module_map()
            module = source.make_ir(self.target, options, functions, modules, self._context())
            text = self._after_stage("ttir", module, options)
        except UNUSABLE:
            return None
        except Exception:  # An error of the user's comes again when the kernel is compiled.
            return ""
        if len(_remembered) >= MOST_REMEMBERED:
            _remembered.clear()
        return _remembered.setdefault(key, text)

    def with_layouts(self, config: int, text: str) -> str:
        options = self.options(config)
        key = text, options.hash()
        if key in _remembered:
            return _remembered[key]
        try:
            laid_out = self._after_stage("ttgir", self.parsed(text), options)
        except Exception:
            return ""
        return _remembered.setdefault(key, laid_out)

    def from_source(self, config: int, values: Sequence[int]) -> Binary | str:
        source, parameters = self.source(config, values)
        try:
            return self._compile(source, vars(self.options(config)))._replace(parameters=parameters)
        except UNUSABLE as error:
            return f"Triton cannot compile {self.function.__name__}: {error}"

    def from_ir(self, config: int, text: str, library: str) -> Binary | str:
        options = dict(vars(self.options(config)))
        if library:
            ours = {"fusewire": file_with(library, ".ll")}
            options["extern_libs"] = dict(options["extern_libs"]) | ours
        try:
            return self._compile(file_with(text, ".ttir"), options)
        except Exception as error:  # The kernel then runs unfused, and the report says so.
            return f"Triton cannot compile {self.function.__name__} when it is fused: {error}"

    def _compile(self, source: ASTSource | str, options: dict[str, Any]) -> Binary:
        compiled = triton.compile(source, target=self.target, options=options)
        facts = compiled.metadata
        if (columns := getattr(facts, "tmem_size", None) or 0) > COLUMNS_OF_TENSOR_MEMORY:
            raise OutOfResources(columns, COLUMNS_OF_TENSOR_MEMORY, "tensor memory")
        maps = [
            TensorMap(
                DRIVERS_TYPES.get(found["elem_type"], found["elem_type"]),
                found["elem_size"],
                found["swizzle"],
                found["block_size"],
            )
            for found in getattr(facts, "tensordesc_meta", None) or ()
        ]
        return Binary(
            name=facts.name,
            image=compiled.asm["cubin"],
            threads=32 * facts.num_warps,
            cluster=facts.num_ctas,
            shared_bytes=facts.shared,
            scratch_bytes=facts.global_scratch_size,
            is_cooperative=facts.launch_cooperative_grid,
            tensor_maps=maps,
        )


def holds_given(value: Any) -> bool:
    return any(map(holds_given, value)) if isinstance(value, tuple) else isinstance(value, Given)
