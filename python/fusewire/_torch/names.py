"""Looks up the private names of PyTorch's that a release may lack."""

import logging
import pkgutil
from typing import Any

log = logging.getLogger("fusewire")


def find(path: str, default: Any = None) -> Any:
    """`path` is like "torch._C:_cuda_setStream"."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return default


class Feature:
    """The names that one feature needs, as attributes. It is false if one of them is missing."""

    def __init__(self, title: str, **paths: str) -> None:
        found = {name: find(path) for name, path in paths.items()}
        vars(self).update(found)
        self.title, self.paths = title, list(paths.values())
        self.missing = [paths[name] for name, value in found.items() if value is None]
        FEATURES.append(self)
        if self.missing:
            log.info("%s is off, since this PyTorch lacks %s", title, self.missing[0])

    def __bool__(self) -> bool:
        return not self.missing

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


FEATURES: list[Feature] = []
