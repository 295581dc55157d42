"""Writes the files that users ask for."""

import contextlib
import errno
import os
import secrets
import stat
from pathlib import Path

FilePath = str | os.PathLike[str]


def is_same_file(first: FilePath, second: FilePath) -> bool:
    """True if writing one would replace the other, or a hard link to it. Neither need exist."""
    try:
        return os.path.samefile(first, second) and os.path.isfile(first)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def is_read_only(path: Path) -> bool:
    """The mode is asked too, since root has access to everything."""
    may_be_written = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
    return not (os.access(path, os.W_OK) and path.stat().st_mode & may_be_written)


def can_write(path: FilePath) -> bool:
    target = Path(os.path.realpath(path) if os.path.isfile(path) else path)
    if target.is_dir() or (target.exists() and is_read_only(target)):
        return False
    is_device = target.exists() and not target.is_file()
    return is_device or os.access(target.parent, os.W_OK)


def copy_permissions(earlier: os.stat_result, descriptor: int) -> None:
    mode = stat.S_IMODE(earlier.st_mode)
    with contextlib.suppress(OSError):  # Only root can give a file away.
        os.fchown(descriptor, earlier.st_uid, -1)
    try:
        os.fchown(descriptor, -1, earlier.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG  # These rights were meant for another group.
    os.fchmod(descriptor, mode)


def replace_file(target: Path, text: str) -> None:
    earlier = target.stat() if target.exists() else None
    # Renaming asks only the folder for permission.
    if earlier and is_read_only(target):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    temporary = target.with_name(f".fusewire-{secrets.token_hex(8)}")
    descriptor = os.open(
        temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if earlier else 0o666
    )
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            if earlier:
                copy_permissions(earlier, descriptor)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_whole(path: FilePath, text: str) -> None:
    """An earlier file keeps its permissions, and its text unless all of the new one is written."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_text(text, encoding="utf-8")
        else:
            replace_file(Path(os.path.realpath(path)), text)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
