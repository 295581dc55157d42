"""What the executor asks of PyTorch, and the devices that kernels are compiled for."""

import functools
import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from fusewire import _core, _torch
from fusewire._graph import CPU
from fusewire._runtime import disk_cache
from fusewire._runtime.graph_pool import GraphPool, expect_capture
from fusewire._torch import cuda

DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "u16": torch.uint16,
    "u32": torch.uint32,
    "u64": torch.uint64,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}


# Saved graphs refer to a table's other items by index, so the host functions have a fixed room.
TABLE_START = 32


def draw_seeds(count: int, device: int) -> torch.Tensor:
    """Seeds come from PyTorch's generator, so that manual_seed and CUDA graph capture work."""
    where = torch.device("cpu") if device == CPU else torch.device("cuda", device)
    return torch.randint(-(2**63), 2**63 - 1, (count,), device=where)


def scalar_to_tensor(number: float) -> torch.Tensor:
    return torch.scalar_tensor(number, dtype=torch.float64, device="cpu")


def nonzero(mask: torch.Tensor) -> torch.Tensor:
    return mask.nonzero().t().contiguous()


def check_position(position: int, size: int) -> None:
    if not 0 <= position < size:
        given = position if position >= 0 else position - size
        raise IndexError(f"index {given} is out of bounds for a dimension of size {size}")


def check_length(length: int, promised: int) -> None:
    if length != promised:
        raise RuntimeError(f"a dimension has the length {length}, but {promised} was promised")


def add_matmul(
    bias: torch.Tensor, left: torch.Tensor, right: torch.Tensor, beta: float, alpha: float
) -> torch.Tensor:
    return torch.addmm(bias, left, right, beta=beta, alpha=alpha)


def accumulate_matmul(
    total: torch.Tensor, left: torch.Tensor, right: torch.Tensor, beta: float, alpha: float
) -> None:
    (total.addmm_ if total.dim() == 2 else total.baddbmm_)(left, right, beta=beta, alpha=alpha)


def matmul_into(
    result: torch.Tensor,
    first: torch.Tensor,
    second: torch.Tensor,
    third: torch.Tensor | None = None,
    beta: float = 1,
    alpha: float = 1,
) -> torch.Tensor:
    """With three tensors, the first is added."""
    is_batched = result.dim() == 3
    if third is None:
        return (torch.bmm if is_batched else torch.mm)(first, second, out=result)
    add = torch.baddbmm if is_batched else torch.addmm
    return add(first, second, third, beta=beta, alpha=alpha, out=result)


def wait(awaited: list[torch.Tensor], _held: list[torch.Tensor]) -> None:
    for tensor in awaited:
        _torch.collectives.wait_tensor.default(tensor)


def as_complex(pairs: torch.Tensor) -> torch.Tensor:
    """Autograd must not take the result for a view, since the caller may change it in place."""
    numbers = torch.view_as_complex(pairs)
    return _torch.reinterpret_tensor(numbers, (*numbers.shape,), numbers.stride(), 0)  # type: ignore[no-any-return]


def generator_of(device: torch.device) -> torch.Generator:
    if device.type == "cpu":
        return torch.default_generator
    return torch.get_device_module(device).default_generators[device.index]


def rng_state(device: torch.device) -> torch.Tensor:
    return generator_of(device).get_state()


def swap_rng_state(state: torch.Tensor | torch.Generator, device: torch.device) -> Any:
    """Returns the state that was current. One held in a generator is safe in CUDA graphs."""
    generator = generator_of(device)
    if isinstance(state, torch.Tensor):
        previous = generator.get_state()
        generator.set_state(state)
        return previous
    held = generator.graphsafe_get_state()
    generator.graphsafe_set_state(state)
    return held


@functools.cache
def saturates_e4m3() -> bool:
    """Releases of PyTorch differ in this."""
    with _torch.outside_tracing():
        return torch.tensor(1e3, device="cpu").to(torch.float8_e4m3fn).float().item() == 448


def clone(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value


def stack(values: list[Any]) -> torch.Tensor | None:
    return None if values[0] is None else torch.stack(values)


def copy_as(tensor: torch.Tensor, dtype: torch.dtype, strides: tuple[int, ...]) -> torch.Tensor:
    copy = tensor.new_empty_strided(tensor.shape, strides, dtype=dtype)
    # Along a stride of 0 all elements are equal, and copy_ refuses to write them twice.
    distinct = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in strides)
    copy[distinct].copy_(tensor.detach()[distinct])
    return copy


def memory_of(tensor: torch.Tensor) -> tuple[int, int, list[int]]:
    """A tensor's address, element size and layout, as ForeignTensor in src/runtime/host.h."""
    return _torch.address_of(tensor), tensor.itemsize, [*tensor.shape, *tensor.stride()]


def device_id(device: torch.device) -> int:
    """The compiler's id for the device that holds such a tensor: a GPU's index, or CPU."""
    return device.index if device.type == "cuda" else CPU


@functools.cache
def cpu_platform(threads: int) -> _core.Platform:
    """Follows PyTorch's choice of instructions, which ATEN_CPU_CAPABILITY can lower."""
    widths = {"AVX512": 64, "AVX2": 32} if platform.machine() == "x86_64" else {}
    vector_bytes = widths.get(torch.backends.cpu.get_cpu_capability(), 16)
    return _core.Platform.cpu(_core.Target.cpu(threads, vector_bytes))


def nvrtc_files() -> list[str]:
    """NVRTC's helper and NVRTC itself from PyTorch's install, or a name for the loader to find."""
    major = (torch.version.cuda or "").partition(".")[0]
    name = f"libnvrtc.so.{major}" if major else "libnvrtc.so"
    package = Path(torch.__file__).parent
    folders = [*package.parent.glob("nvidia/*/lib"), package / "lib"]
    for folder in folders:
        if (folder / name).exists():
            return [*map(str, folder.glob(f"libnvrtc-builtins.so.{major}*")), str(folder / name)]
    return [name]


@functools.cache
def gpu_platform(index: int) -> _core.Platform:
    if torch.version.hip is not None:
        raise _core.Error("Fusewire supports NVIDIA GPUs only, and this PyTorch is built for ROCm")
    return _core.Platform.cuda(_core.Target.of_gpu(index), nvrtc_files())


@dataclass(frozen=True)
class Services:
    """All that the compiler and the executor ask of the process. Each part can be replaced."""

    cpu_platform: Callable[[int], _core.Platform] = cpu_platform
    gpu_platform: Callable[[int], _core.Platform] = gpu_platform
    device_id: Callable[[torch.device], int] = device_id
    device_aliases: dict[int, int] = field(default_factory=dict)  # Who holds a device's memory.
    allocate_cpu: Callable[..., torch.Tensor] = _torch.empty_strided_cpu
    allocate_gpu: Callable[..., torch.Tensor] = _torch.empty_strided_cuda
    view: Callable[..., torch.Tensor] = _torch.reinterpret_tensor
    matmul_into: Callable[..., torch.Tensor] = matmul_into
    copy_as: Callable[..., torch.Tensor] = copy_as
    clone: Callable[[Any], Any] = clone
    stack: Callable[[list[Any]], Any] = stack
    memory_of: Callable[[torch.Tensor], tuple[int, int, list[int]]] = memory_of
    is_lazy_clone: Callable[[torch.Tensor], bool] = _torch.is_lazy_clone
    is_unshared: Callable[[torch.Tensor], bool] = _torch.is_unshared
    draw_seeds: Callable[[int, int], torch.Tensor] = draw_seeds
    exchange_device: Callable[[int], int] = _torch.exchange_device
    restore_device: Callable[[int], int] = _torch.restore_device
    cpu_threads: Callable[[], int] = torch.get_num_threads
    dtypes: dict[str, torch.dtype] = field(default_factory=DTYPES.copy)
    dlpack_exchange: Any = _torch.dlpack_exchange
    triton_compiler: Callable[..., Any] | None = None
    tensor_type: type = torch.Tensor
    new_pool: Callable[[int, int], Any] = GraphPool
    expect_capture: Callable[[int], None] = expect_capture
    library_settings: Callable[[], int] = cuda.library_settings
    pass_on_cache_news: Callable[[], None] = disk_cache.forward_events
    keeps_traces: bool = False

    def host_functions(self) -> list[Any]:
        """The start of every table, in the order of HostFunction in src/lower/aten_graph.h."""
        functions = [
            self.draw_seeds,
            scalar_to_tensor,
            nonzero,
            check_position,
            check_length,
            add_matmul,
            accumulate_matmul,
            wait,
            as_complex,
            torch.mm,
        ]
        return [*functions, *[None] * (TABLE_START - len(functions))]
