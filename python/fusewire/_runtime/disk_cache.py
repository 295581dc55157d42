"""Ties the compiler's disk cache to PyTorch's settings and to its cache artifacts."""

import contextlib
import warnings
from collections.abc import Iterator

import torch

from fusewire import _core
from fusewire._torch import aot_cache


def forward_events() -> None:
    """Lets torch.compiler.save_cache_artifacts carry every entry that has been used."""
    used, messages = _core.take_cache_news()
    for name, contents in used:
        aot_cache.record_artifact(name, contents)
    for message in messages:
        warnings.warn(message, RuntimeWarning, stacklevel=1)


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    is_on = not torch.compiler.config.force_disable_caches
    _core.configure_cache(is_on, aot_cache.folder_of_loaded_artifacts())
    yield
    forward_events()
