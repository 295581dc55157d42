"""Users' Triton kernels in a saved graph, which names each by the module that defines it."""

import pkgutil
from typing import Any, NamedTuple

from fusewire import _core
from fusewire._runtime.host import Services


class TritonSource(NamedTuple):
    """Takes the place of a kernel's compiler. Triton is imported late, since it may be absent."""

    path: str
    source_key: str
    configs: list[dict[str, Any]]

    @staticmethod
    def of(compiler: Any) -> "TritonSource":
        plain = compiler.function.fn
        path = f"{plain.__module__}:{plain.__qualname__}"
        source = TritonSource(path, compiler.function.cache_key, compiler.configs)
        source.function()  # What cannot be loaded is not saved.
        return source

    def function(self) -> Any:
        from fusewire import _triton

        try:
            found = _triton.unwrapped(pkgutil.resolve_name(self.path))
        except (ImportError, AttributeError, ValueError):
            found = None
        if found is None or found.function.cache_key != self.source_key:
            raise _core.Error(
                f"a saved function needs the Triton kernel {self.path} to be importable, and "
                "unchanged since it was traced"
            )
        return found.function

    def compiler(self, services: Services, gpu: int) -> Any:
        from fusewire import _triton

        architecture = services.gpu_platform(gpu).target.architecture
        make = services.triton_compiler or _triton.Compiler
        return make(self.function(), self.configs, architecture)
