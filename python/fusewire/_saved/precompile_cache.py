"""Entries of PyTorch's precompile cache, whose key has neither the backend nor its options."""

from collections.abc import Callable
from typing import Any

from fusewire import _core
from fusewire._driver.settings import Settings, settings_of
from fusewire._saved.archive import Archive
from fusewire._saved.graph import SavedGraph
from fusewire._torch import precompiled

# An entry serves every caller of its function, so it stays out once one has other options.
_served: dict[str, precompiled.Application | None] = {}
_refused: set[str] = set()


class CacheEntry(precompiled.Artifact):  # type: ignore[misc]
    """Its content has a function that gives a saved graph's bytes, and that graph's settings."""

    def __deepcopy__(self, _memo: Any) -> "CacheEntry":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        data, settings = self.content
        return checked_entry, (self.key, data(), *settings)

    def after_deserialization(self) -> Callable[..., Any]:
        _served[self.key] = precompiled.current_application()
        return SavedGraph.deserialize_compile_artifacts(self.content[0]()).run


def is_asked_for(made_with: Settings, backend: Any) -> bool:
    if getattr(getattr(backend, "compiler_fn", None), "__module__", None) != "fusewire._backend":
        return False
    # Dynamo guards on TF32.
    given = backend.kwargs.get("mode"), backend.kwargs.get("options") or {}, made_with.allows_tf32
    return settings_of(*given).parsed().text() == made_with.parsed().text()


def checked_entry(key: str, data: bytes, *settings: Any) -> CacheEntry:
    """PyTorch takes an error in unpickling for a miss, but cannot recover from a later one."""
    if application := precompiled.current_application():
        if Archive.from_bytes(data).release != _core.release():
            raise _core.Error("another release of Fusewire made this entry")
        if key in _refused or not is_asked_for(Settings(*settings), application.backend):
            _refused.add(key)
            if earlier := _served.pop(key, None):
                earlier.withdraw_entries()
            raise _core.Error("Fusewire made this entry, for other options than these")
    return CacheEntry(key, (lambda: data, Settings(*settings)))
