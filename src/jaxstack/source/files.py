"""The files that go into an image beside its packages."""

import hashlib
import os
import posixpath
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import IO, TYPE_CHECKING

from jaxstack.errors import InputError
from jaxstack.oci.model import EPOCH
from jaxstack.source import dockerignore

if TYPE_CHECKING:
    from jaxstack.oci.writer import LayerWriter

_MERGED_INTO_USR = ("bin", "sbin", "lib", "lib64")


@dataclass(frozen=True)
class File:
    """A regular file, a symbolic link (with `link`) or an empty folder (with neither)."""

    path: str
    """From the image's root, with no leading slash."""
    content: bytes | Path | None = None
    mode: int = 0o755
    link: str = ""

    def open(self) -> IO[bytes]:
        return self.content.open("rb") if isinstance(self.content, Path) else BytesIO(self.content or b"")

    @property
    def size(self) -> int:
        return self.content.stat().st_size if isinstance(self.content, Path) else len(self.content or b"")

    def add_to(self, layer: "LayerWriter") -> None:
        if self.link:
            layer.add_symlink(self.path, self.link)
        elif self.content is None:
            layer.add_folder(self.path)
        else:
            with self.open() as content:
                layer.add_stream(self.path, self.size, content, self.mode)

    @cached_property
    def identity(self) -> tuple[str, int, str, str]:
        with self.open() as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        return self.path, self.mode, self.link, "" if self.content is None else digest


def copied(root: Path, source: str, destination: str, where: str) -> Iterator[File]:
    """What `COPY source destination` would take, less what `dockerignore.walk` leaves out."""
    start = Path(os.path.normpath(root / source))
    target = destination.strip("/")
    if target.split("/")[0] in _MERGED_INTO_USR:
        target = f"usr/{target}"
    if not start.exists():
        raise InputError(f"{where}: there is no {source} beside the matrix.")
    if start.is_file():
        into_folder = destination.endswith("/")
        yield of_host(posixpath.join(target, start.name) if into_folder else target, start.resolve(), where)
        return
    found = False
    for path in dockerignore.walk(root, start):
        found = True
        yield of_host(posixpath.join(target, path.relative_to(start).as_posix()), path, where)
    if not found:
        raise InputError(f"{where}: {source} holds nothing to copy. Does a .dockerignore leave it all out?")


def of_host(path: str, source: Path, where: str) -> File:
    """Of its metadata, only whether it is executable is kept."""
    if source.is_symlink():
        if (link := source.readlink()).is_absolute():
            raise InputError(
                f"{where}: {source} links to {link}, a path of this host. Make the link relative, or add "
                "it to .dockerignore."
            )
        return File(path, link=str(link))
    if source.is_dir():
        return File(path)
    if not source.is_file():
        raise InputError(f"{where}: {source} is not a regular file. Add it to .dockerignore.")
    return File(path, source, 0o755 if source.stat().st_mode & 0o100 else 0o644)


def write_tar(files: Iterable[File], into: IO[bytes]) -> None:
    """An archive for a Dockerfile's ADD."""
    with tarfile.open(fileobj=into, mode="w|", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for file in files:
            info = tarfile.TarInfo(file.path)
            info.mode, info.mtime, info.size, info.linkname = file.mode, EPOCH, file.size, file.link
            if file.content is None:
                info.type = tarfile.SYMTYPE if file.link else tarfile.DIRTYPE
            with file.open() as content:
                archive.addfile(info, content)
