"""Writing a layer: a tar stream that depends on nothing but the files put into it."""

import posixpath
import tarfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from jaxstack.errors import JaxstackError
from jaxstack.oci.formats import CHUNK, EPOCH
from jaxstack.oci.layer import Layer
from jaxstack.oci.store import Store
from jaxstack.oci.streams import Deflated, Stream
from jaxstack.oci.tarheader import Owner, header, normalize

BLOCK = tarfile.BLOCKSIZE
_FOLDER_MODES = {"root": 0o700, "tmp": 0o1777, "var/tmp": 0o1777}
"""A layer with files under one of these folders must keep the folder's permissions."""


def folder_mode(path: str) -> int:
    return _FOLDER_MODES.get(path, 0o755)


def read_chunks(file: IO[bytes]) -> Iterable[bytes]:
    return iter(partial(file.read, CHUNK), b"")


class LayerWriter:
    """Paths are relative to the image's root. Entries for parent folders are added as needed."""

    def __init__(self, stream: Stream, file: IO[bytes], store: Store, comment: str, time: int) -> None:
        self._stream, self._file, self._store, self._comment = stream, file, store, comment
        self._time = time
        self._folders = {""}

    def add_file(self, path: str, content: bytes, mode: int = 0o644) -> None:
        self._header(path, tarfile.REGTYPE, mode, len(content))
        self._stream.write(content)
        self._stream.write(bytes(-len(content) % BLOCK))

    def add_stream(self, path: str, size: int, file: IO[bytes], mode: int, owner: Owner = (0, 0)) -> None:
        deque(self.add_passing(path, size, read_chunks(file), mode, owner), maxlen=0)

    def add_passing(
        self, path: str, size: int, chunks: Iterable[bytes], mode: int, owner: Owner = (0, 0)
    ) -> Iterator[bytes]:
        """Add a file while yielding its content, which the caller must read to the end."""
        self._header(path, tarfile.REGTYPE, mode, size, owner=owner)
        written = 0
        for chunk in chunks:
            self._stream.write(chunk)
            written += len(chunk)
            yield chunk
        if written != size:
            raise JaxstackError(f"/{path} changed while it was being read.")
        self._stream.write(bytes(-size % BLOCK))

    def add_deflated(self, path: str, deflated: Deflated, mode: int) -> Iterator[bytes]:
        """Like `add_passing`, for content that is compressed already."""
        self._header(path, tarfile.REGTYPE, mode, deflated.size)
        yield from self._stream.write_deflated(deflated)
        self._stream.write(bytes(-deflated.size % BLOCK))

    def add_symlink(self, path: str, target: str) -> None:
        self._header(path, tarfile.SYMTYPE, 0o777, link=target)

    def add_folder(self, path: str, mode: int | None = None, owner: Owner = (0, 0)) -> None:
        if path not in self._folders:
            self._header(path, tarfile.DIRTYPE, folder_mode(path) if mode is None else mode, owner=owner)

    def add_archive(self, archive: IO[bytes], *, without: Sequence[str] = ()) -> None:
        """Copy a tar's entries with their owners and modes, except for device nodes."""
        with tarfile.open(fileobj=archive, mode="r|") as source:
            for member in source:
                path = normalize(member.name)
                if path == "." or path in without or member.isdev():
                    continue
                owner = (member.uid, member.gid)
                if member.isfile() and (content := source.extractfile(member)):
                    self.add_stream(path, member.size, content, member.mode, owner)
                else:
                    link = normalize(member.linkname) if member.islnk() else member.linkname
                    self._header(path, member.type, member.mode, link=link, owner=owner)

    def finish(self) -> Layer:
        self._stream.write(bytes(2 * BLOCK))
        return seal(self._stream, self._file, self._store, self._comment)

    def _header(
        self, path: str, kind: bytes, mode: int, size: int = 0, link: str = "", owner: Owner = (0, 0)
    ) -> None:
        self.add_folder(posixpath.dirname(path))
        if kind == tarfile.DIRTYPE:
            self._folders.add(path)
        self._stream.write(header(path, kind, mode, size, link, owner, self._time))


def seal(stream: Stream, file: IO[bytes], store: Store, comment: str) -> Layer:
    stream.finish()
    size = file.tell()
    file.close()
    digest, diff_id = (f"sha256:{each.hexdigest()}" for each in (stream.packed_hash, stream.plain_hash))
    store.adopt(Path(file.name), digest)
    return Layer(store, digest, diff_id, size, stream.media_type, comment)


@contextmanager
def _open(store: Store, compression: str) -> Iterator[tuple[Stream, IO[bytes]]]:
    with store.scratch() as scratch, (scratch / "layer").open("wb", CHUNK) as file:
        yield Stream(file, compression), file


@contextmanager
def new_layer(store: Store, compression: str, comment: str, time: int = EPOCH) -> Iterator[LayerWriter]:
    """Every entry gets `time`. Call `finish` inside the block to keep the layer."""
    with _open(store, compression) as (stream, file):
        yield LayerWriter(stream, file, store, comment, time)


def compress_tar(store: Store, compression: str, archive: IO[bytes]) -> Layer:
    """Compress a finished tar as it is, so that its diff ID stays."""
    with _open(store, compression) as (stream, file):
        for chunk in read_chunks(archive):
            stream.write(chunk)
        return seal(stream, file, store, "")
