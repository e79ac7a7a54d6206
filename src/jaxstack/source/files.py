"""A file on its way into an image. Its bytes are checked against its hash whenever they are read."""

import hashlib
import posixpath
import tarfile
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING

from jaxstack.errors import InputError, SourceChangedError
from jaxstack.oci.formats import CHUNK
from jaxstack.oci.tarheader import header

if TYPE_CHECKING:
    from jaxstack.oci.writer import LayerWriter

_MAX_LINKS = 40


@dataclass(frozen=True)
class File:
    """A regular file, a symbolic link (with `link`) or an empty folder (with neither)."""

    path: str
    """From the image's root, with no leading slash."""
    content: bytes | Path | str | None = None
    """The bytes themselves, or the path of a file on the host."""
    mode: int = 0o755
    link: str = ""
    hashed: tuple[int, str] | None = None
    """The size and SHA-256 that a host's file had when it was looked at."""

    @property
    def size(self) -> int:
        if self.hashed:
            return self.hashed[0]
        if isinstance(self.content, Path | str):
            return Path(self.content).stat().st_size
        return len(self.content or b"")

    @cached_property
    def identity(self) -> tuple[str, int, str, str]:
        if self.hashed or self.content is None:
            return self.path, self.mode, self.link, self.hashed[1] if self.hashed else ""
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return self.path, self.mode, self.link, digest.hexdigest()

    def chunks(self) -> Iterator[bytes]:
        if not isinstance(self.content, Path | str):
            yield self.content or b""
            return
        digest = hashlib.sha256()
        try:
            with Path(self.content).open("rb", buffering=0) as file:
                while chunk := file.read(CHUNK):
                    digest.update(chunk if self.hashed else b"")
                    yield chunk
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            raise SourceChangedError(f"{self.content} was removed during the build.") from None
        if self.hashed and digest.hexdigest() != self.hashed[1]:
            raise SourceChangedError(f"{self.content} was saved during the build.")

    def add_to(self, layer: "LayerWriter") -> None:
        if self.link:
            layer.add_symlink(self.path, self.link)
        elif self.content is None:
            layer.add_folder(self.path)
        else:
            deque(layer.add_passing(self.path, self.size, self.chunks(), self.mode), maxlen=0)

    def write_under(self, folder: Path) -> None:
        path = folder / self.path
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.link:
            path.symlink_to(self.link)
        elif self.content is None:
            path.mkdir(exist_ok=True)
        else:
            with path.open("xb") as file:
                file.writelines(self.chunks())
            path.chmod(self.mode)


def from_host(path: str, source: Path, where: str) -> File:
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


def list_folders(paths: Iterable[str]) -> set[str]:
    """All that lie above these paths. The root is the empty name."""
    folders = {path.rpartition("/")[0] for path in paths}
    for folder in list(folders):
        while folder and (folder := folder.rpartition("/")[0]) not in folders:
            folders.add(folder)
    return folders


def resolve(path: str, links: Mapping[str, str]) -> str | None:
    """Where a path leads in an image that has these links. None if they form a loop."""
    done, pending, followed = "", path.split("/")[::-1], 0
    while pending:
        step = posixpath.normpath(f"/{done}/{pending.pop()}").lstrip("/")
        if step not in links:
            done = step
            continue
        if (followed := followed + 1) > _MAX_LINKS:
            return None
        done = "" if links[step].startswith("/") else done
        pending += links[step].split("/")[::-1]
    return done


def write_tar(files: Iterable[File], into: IO[bytes]) -> None:
    """An archive for a Dockerfile's ADD."""
    for file in files:
        kind = tarfile.SYMTYPE if file.link else tarfile.DIRTYPE if file.content is None else tarfile.REGTYPE
        into.write(header(file.path, kind, file.mode, file.size, file.link))
        into.writelines(file.chunks())
        into.write(bytes(-file.size % tarfile.BLOCKSIZE))
    into.write(bytes(2 * tarfile.BLOCKSIZE))
