from collections.abc import Callable
from typing import Any

from fusewire._graph import Graph, JointGraph, UserKernel
from fusewire._host import Services

class Error(RuntimeError): ...
class InternalError(RuntimeError): ...

class Target:
    architecture: int
    def text(self) -> str: ...
    @staticmethod
    def cpu(threads: int, vector_bytes: int, /) -> Target: ...
    @staticmethod
    def gpu(architecture: int, units: int, bytes_per_ns: float, l2_bytes: int, /) -> Target: ...
    @staticmethod
    def h100() -> Target: ...
    @staticmethod
    def a100() -> Target: ...
    @staticmethod
    def rtx4090() -> Target: ...
    @staticmethod
    def of_gpu(index: int, /) -> Target: ...

class Device:
    target: Target
    @staticmethod
    def cpu(target: Target, /) -> Device: ...
    @staticmethod
    def cuda(target: Target, nvrtc_files: list[str], /) -> Device: ...
    @staticmethod
    def hosted_cuda(target: Target, macros: str, primitives: str, library: str, /) -> Device: ...
    @staticmethod
    def interpreter(target: Target, /) -> Device: ...

class Options:
    autotune: bool
    @staticmethod
    def parse(mode: str, options: dict[str, Any], allows_tf32: bool = False) -> Options: ...
    def text(self) -> str: ...

class Arrangement:
    order: list[int]
    padding: int

class Compilation:
    @property
    def output_arrangements(self) -> list[Arrangement]: ...
    @property
    def donated_outputs(self) -> list[bool]: ...
    def report(self) -> dict[str, Any]: ...
    def stages(self) -> list[tuple[str, str]]: ...

class Saved:
    value: int
    in_bits: bool
    order: list[int]
    narrowed: str

class Temporary:
    node: int
    ordinal: int
    sizes: list[int]
    dtype: str

class Partition:
    recomputed: list[int]
    saved: list[Saved]
    temporaries: list[Temporary]

class BoundGraph:
    def __init__(
        self,
        compilation: Compilation,
        services: Services,
        table: list[Any],
        output_places: list[int],
        /,
    ) -> None: ...
    def __call__(self, arguments: list[Any], /) -> list[Any]: ...

def compile(
    graph: Graph,
    user_kernels: dict[int, UserKernel],
    options: Options,
    cpu: Device,
    gpu: Device | None,
    keep_text: bool,
    digest: str,
    check: Callable[[], None],
    /,
) -> Compilation: ...
def partition(
    joint: JointGraph, options: Options, cpu: Device, gpu: Device | None, /
) -> Partition: ...
def activity() -> str: ...
def configure_cache(is_on: bool, deliveries: bytes, /) -> None: ...
def load_trace(key: str, /) -> bytes | None: ...
def store_trace(key: str, value: bytes, /) -> None: ...
def take_cache_news() -> tuple[list[tuple[str, bytes]], list[str]]: ...
def add_to_hosted_capture(step: Callable[[], None], /) -> bool: ...
def lowered_operators() -> list[str]: ...
def library_operators() -> list[str]: ...
