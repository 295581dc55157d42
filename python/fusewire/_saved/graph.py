"""What aot_compile saves. A saved file names SavedGraph, so it must stay importable from here."""

import functools
from collections.abc import Callable
from typing import Any

from fusewire._runtime.host import Services
from fusewire._saved import loading, saving
from fusewire._saved.archive import Archive
from fusewire._saved.records import Contents
from fusewire._support.collector import without_garbage_collection
from fusewire._torch import precompiled


class SavedGraph(precompiled.Serializable):  # type: ignore[misc]
    """A compiled graph of Dynamo's. `contents` is called only if it is saved."""

    def __init__(
        self, run: Callable[..., Any], contents: Callable[[], Contents], services: Services
    ) -> None:
        self.run, self._contents, self._services = run, contents, services

    def __call__(self, *inputs: Any) -> Any:
        return self.run(*inputs)

    @functools.cached_property
    def data(self) -> bytes:
        return saving.to_bytes(self._contents(), self._services)

    @classmethod
    def serialize_compile_artifacts(cls, graph: "SavedGraph") -> bytes:
        return graph.data

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> "SavedGraph":
        services = Services()
        with without_garbage_collection():
            run, contents = loading.built(
                loading.read(Archive.from_bytes(data), services), services
            )
        return cls(run, lambda: contents, services)
