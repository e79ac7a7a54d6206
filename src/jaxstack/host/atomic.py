"""Writing files so that neither a reader nor a killed process sees or leaves half of one."""

import fcntl
import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path`, and its permissions, if the block raises nothing."""
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    if not (unnamed := _open_unnamed(path.parent)):
        _remove_abandoned(path)
    try:
        with unnamed or partial.open("xb") as file:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            yield file
            file.flush()
            if unnamed:
                # Given a descriptor, Python calls linkat, which can follow the link in /proc.
                os.link(f"/proc/self/fd/{file.fileno()}", partial, src_dir_fd=file.fileno())
            if path.exists():
                partial.chmod(path.stat().st_mode)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _open_unnamed(folder: Path) -> BinaryIO | None:
    """A file that vanishes if this process is killed. Only Linux has them, and not on every file system."""
    with suppress(OSError):
        if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").exists():
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _remove_abandoned(path: Path) -> None:
    """Delete what killed writers of `path` left. A live writer takes its lock before it writes a byte."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError), partial.open("r+b") as file:
            if partial.stat().st_size:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                partial.unlink()


def write(path: Path, content: bytes) -> None:
    """Replace the file, unless it holds `content` already."""
    if not path.is_file() or path.read_bytes() != content:
        with replacing(path) as file:
            file.write(content)
