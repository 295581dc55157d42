"""The bytes of a saved graph: a zip archive. docs/saving.md describes the format."""

import io
import zipfile
import zlib
from typing import NamedTuple

from fusewire import _core

FORMAT = 1
BUNDLE = "bundle/"


class Archive(NamedTuple):
    contents: bytes  # Every later release reads these.
    release: str
    bundle: dict[str, bytes]  # That release's programs and binaries, as entries of its cache.

    def to_bytes(self) -> bytes:
        members = {"format": b"%d" % FORMAT, "release": self.release.encode()}
        members["contents"] = self.contents
        members.update((BUNDLE + name, entry) for name, entry in self.bundle.items())
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, member in members.items():
                archive.writestr(name, member)
        return file.getvalue()

    @staticmethod
    def from_bytes(data: bytes) -> "Archive":
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                members = {name: archive.read(name) for name in archive.namelist()}
            number = int(members["format"])
            if number <= FORMAT:
                names = (name for name in members if name.startswith(BUNDLE))
                bundle = {name.removeprefix(BUNDLE): members[name] for name in names}
                return Archive(members["contents"], members["release"].decode(), bundle)
        except (
            zipfile.BadZipFile,
            zlib.error,
            KeyError,
            ValueError,
            EOFError,
            RuntimeError,
        ) as error:
            raise _core.Error(
                f"the saved function is damaged, or was not saved by Fusewire ({error})"
            ) from None
        raise _core.Error(
            f"the function was saved in format {number} by a later release of Fusewire, and this "
            f"one reads formats up to {FORMAT}. Upgrade Fusewire, or save the function again"
        )
