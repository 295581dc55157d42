"""`fusewire doctor`: tries each thing that Fusewire needs."""

import importlib.metadata
import os
import platform
import tempfile
import warnings
from collections.abc import Callable

import torch

from fusewire import _core
from fusewire._report.text import plain
from fusewire._runtime import disk_cache, host

DOUBLING = """
buffer b0 f32[64] {device}
buffer b1 f32[64] {device}
input (b0)
loop {device} (i0 < 64) {{
  %0 = load f32 b0[i0]
  %1 = add f32 %0 %0
  store f32 b1[i0] %1 over i0
}}
output (b1)
"""


class Absent(Exception):
    """Something is not there that only some programs need."""


def run_a_kernel(device: torch.device) -> None:
    services = host.Services()
    is_gpu = device.type == "cuda"
    # A kernel from the cache would say nothing of the compiler.
    _core.configure_cache(False, b"")
    compilation = _core.compile_text(
        DOUBLING.format(device=str(device).replace(":", "")).encode(),
        _core.Options.parse("default", {}),
        services.cpu_platform(torch.get_num_threads()),
        services.gpu_platform(device.index) if is_gpu else None,
    )
    given = torch.arange(64.0, device=device)
    (doubled,) = _core.BoundGraph(compilation, services, [], [0])([given])
    if not torch.equal(doubled, 2 * given):
        raise RuntimeError("a kernel gave a wrong result. Please report it.")


def packages() -> str:
    version = importlib.metadata.version("fusewire")
    if torch.torch_version.TorchVersion(torch.__version__.partition("+")[0]) < "2.11.0.dev0":
        raise RuntimeError(f"torch {torch.__version__} is too old. Run: pip install -U torch")
    if "fusewire" not in torch.compiler.list_backends():
        raise RuntimeError("torch.compile does not find the backend. Install Fusewire with pip.")
    return f"Fusewire {version}, torch {torch.__version__}, Python {platform.python_version()}"


def cpu() -> str:
    run_a_kernel(torch.device("cpu"))
    capability = torch.backends.cpu.get_cpu_capability()
    return f"a kernel was built and ran; {capability}, {torch.get_num_threads()} threads"


def gpu() -> str:
    if torch.version.cuda is None:
        raise Absent("this PyTorch has no CUDA. For a GPU, install a build that has.")
    if not torch.cuda.is_available():
        try:
            _core.Target.of_gpu(0)
        except _core.Error as error:
            raise Absent(str(error)) from None
        raise RuntimeError(
            f"PyTorch cannot use it. Install a driver for CUDA {torch.version.cuda}."
        )
    index = torch.cuda.current_device()
    run_a_kernel(torch.device("cuda", index))
    architecture = host.gpu_platform(index).target.architecture
    return f"a kernel was built and ran on {torch.cuda.get_device_name(index)} (sm_{architecture})"


def nvrtc() -> str:
    if torch.version.cuda is None:
        raise Absent("only a GPU needs it. It comes with PyTorch's builds for CUDA.")
    _core.load_nvrtc(host.nvrtc_files())
    return host.nvrtc_files()[-1]


def triton() -> str:
    try:
        return importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        raise Absent("only your own Triton kernels need it. Run: pip install triton") from None


def cache() -> str:
    with warnings.catch_warnings(record=True) as messages:
        warnings.simplefilter("always")
        with disk_cache.in_use():
            name, limit, _ = _core.cache_contents()
    if messages:
        raise RuntimeError(str(messages[0].message))
    if not name or limit == 0:
        raise Absent("it is off. Set FUSEWIRE_CACHE_DIR, and FUSEWIRE_CACHE_MIB above 0.")
    nearest = folder = os.path.abspath(os.fsdecode(name))
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        cure = "Set FUSEWIRE_CACHE_DIR to another folder."
        raise RuntimeError(f"{folder} cannot be written: {error.strerror}. {cure}") from None
    return folder


CHECKS: dict[str, Callable[[], str]] = {
    "Packages": packages,
    "CPU": cpu,
    "GPU": gpu,
    "NVRTC": nvrtc,
    "Triton": triton,
    "Cache": cache,
}


def examine() -> int:
    """Returns 1 if something is broken."""
    status = 0
    for name, check in CHECKS.items():
        try:
            state, text = "ok", check()
        except Absent as absence:
            state, text = "absent", str(absence)
        except RuntimeError as error:
            state, text, status = "BROKEN", str(error), 1
        print(f"{name:9} {state:7}", "\n    ".join(map(plain, text.splitlines())))
    return status
