"""What a capture needs of PyTorch's allocator, streams and libraries."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch

from fusewire._torch.names import Feature, find

POOLS = Feature(
    "the capture of CUDA graphs",
    begin="torch._C:_cuda_beginAllocateCurrentThreadToPool",
    end="torch._C:_cuda_endAllocateToPool",
    release="torch._C:_cuda_releasePool",
    set_stream="torch._C:_cuda_setStream",
)
LIBRARIES = Feature(
    "the capture of library calls",
    dispatch_modes="torch._C:_len_torch_dispatch_stack",
    precision="torch._C:_get_fp32_precision_getter",
    uses_cudnn="torch._C:_get_cudnn_enabled",
    times_cudnn="torch._C:_get_cudnn_benchmark",
    is_cudnn_deterministic="torch._C:_get_cudnn_deterministic",
    is_deterministic="torch._C:_get_deterministic_algorithms",
    rounds_bf16_sums="torch._C:_get_cublas_allow_bf16_reduced_precision_reduction",
    rounds_f16_sums="torch._C:_get_cublas_allow_fp16_reduced_precision_reduction",
    sums_in_f16="torch._C:_get_cublas_allow_fp16_accumulation",
    blas_library="torch._C:_get_blas_preferred_backend",
    sm_carveout="torch._C:_get_sm_carveout_experimental",
)
free_blas_workspaces = find("torch._C:_cuda_clearCublasWorkspaces")

PoolId: TypeAlias = tuple[int, int]
# A step of _core.run_inside is a function that enters a state, and one that leaves it.
Step: TypeAlias = tuple[Callable[[], Any], Callable[[], Any]]


def allocator_has_pools() -> bool:
    is_enabled = find("torch._C:_cuda_cudaCachingAllocator_is_enabled", lambda: True)
    is_bypassed = os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0"
    is_native = bool(POOLS) and torch.cuda.get_allocator_backend() == "native"
    return is_native and is_enabled() and not is_bypassed


def holding(device: int, pool: PoolId) -> Step:
    """Entering it takes a reference to the pool, which POOLS.release gives back."""
    return partial(POOLS.begin, device, pool), partial(POOLS.end, device, pool)


def allocating_in(device: int, pool: PoolId) -> list[Step]:
    begin, end = holding(device, pool)
    return [(begin, partial(POOLS.release, device, pool)), (tuple, end)]


def on_stream(stream: torch.cuda.Stream) -> Step:
    def switch(to: Any) -> Callable[[], Any]:
        return partial(POOLS.set_stream, to.stream_id, to.device_index, to.device_type)

    return switch(stream), switch(torch.cuda.current_stream(stream.device))


def library_settings() -> int:
    """The libraries' settings as a number. It is negative under a dispatch mode, which must see
    each call."""
    if not LIBRARIES or LIBRARIES.dispatch_modes():
        return -1
    settings = (
        LIBRARIES.uses_cudnn(),
        LIBRARIES.times_cudnn(),
        LIBRARIES.is_cudnn_deterministic(),
        LIBRARIES.is_deterministic(),
        LIBRARIES.precision("cuda", "conv"),
        LIBRARIES.precision("cuda", "matmul"),
        LIBRARIES.rounds_bf16_sums(),
        LIBRARIES.rounds_f16_sums(),
        LIBRARIES.sums_in_f16(),
        LIBRARIES.blas_library(),
        LIBRARIES.sm_carveout(),
    )
    return hash(settings) & (2**62 - 1)
