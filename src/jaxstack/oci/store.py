"""Blobs, kept in the cache under their digests. A published one is fetched when something first reads it."""

import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NoReturn

from jaxstack.cache import Cache
from jaxstack.errors import CorruptCacheError
from jaxstack.host import parallel
from jaxstack.oci.model import EPOCH, GZIP, ZSTD, Layer

CHUNK = 1 << 20
_listener: ContextVar[Callable[[Layer], None] | None] = ContextVar("listener", default=None)


class Hashing(io.RawIOBase):
    """Reads from `source` and hashes what passes."""

    def __init__(self, source: IO[bytes]) -> None:
        self._source = source
        self._hash = hashlib.sha256()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        parallel.checkpoint()
        count: int = self._source.readinto(buffer)  # type: ignore[attr-defined]
        self._hash.update(memoryview(buffer)[:count])
        return count

    def finish(self) -> str:
        """Read to the end, and return the digest of it all."""
        while self.read(CHUNK):
            pass
        return f"sha256:{self._hash.hexdigest()}"


@dataclass(frozen=True)
class Store:
    cache: Cache

    def path(self, digest: str) -> Path:
        return self.cache.root.joinpath("blobs", *digest.split(":"))

    def has(self, layers: Iterable[Layer]) -> bool:
        """Whether the layers can be read, from this machine or from a registry."""
        return all(self.holds(layer) or self.remote(layer) for layer in layers)

    def remote(self, layer: Layer) -> str | None:
        """The repository that is known to have the blob."""
        return self.cache.team.locate(layer.digest) if self.cache.team else None

    def fetched(self, layer: Layer) -> Path:
        """The blob's file, downloaded first if it is not here."""
        if not self.holds(layer):
            if not (self.cache.team and self.remote(layer)):
                raise CorruptCacheError(f"the cached layer {layer.digest[:19]} is damaged or gone.")
            with self.cache.making(layer.digest[-32:]), self.cache.scratch() as scratch:
                if not self.holds(layer):
                    self.cache.team.fetch(layer.digest, layer.size, scratch / "blob")
                    self.adopt(scratch / "blob", layer.digest)
        return self.path(layer.digest)

    def holds(self, layer: Layer) -> bool:
        """Whether the blob is on this machine, untouched since it was stored. Readers check its digest."""
        try:
            stat = self.path(layer.digest).stat()
        except FileNotFoundError:
            return False
        return stat.st_size == layer.size and stat.st_mtime == EPOCH

    def announce(self, layers: Iterable[Layer]) -> None:
        """Say that these layers will be part of the image that is being built."""
        if listener := _listener.get():
            for layer in layers:
                listener(layer)

    @contextmanager
    def listening(self, listener: Callable[[Layer], None]) -> Iterator[None]:
        """Call `listener` with each layer that the block, or a thread that it starts, announces."""
        token = _listener.set(listener)
        try:
            yield
        finally:
            _listener.reset(token)

    def adopt(self, file: Path, digest: str) -> None:
        """Move in a finished file from the cache's scratch space."""
        os.utime(file, (EPOCH, EPOCH))
        self.path(digest).parent.mkdir(parents=True, exist_ok=True)
        file.replace(self.path(digest))

    @contextmanager
    def blob(self, layer: Layer) -> Iterator[IO[bytes]]:
        """The layer as it is stored. Its digest is checked when the block ends."""
        with self.fetched(layer).open("rb") as file:
            hashing = Hashing(file)
            yield (reader := io.BufferedReader(hashing, CHUNK))
            if hashing.finish() != layer.digest:
                self.discard(layer)
            reader.close()

    @contextmanager
    def tar(self, layer: Layer) -> Iterator[IO[bytes]]:
        """The layer decompressed. Its digest is checked when the block ends, however it ends."""
        import zstandard
        from isal import igzip

        with self.fetched(layer).open("rb") as file:
            plain: Any = file
            if layer.media_type == GZIP:
                plain = igzip.open(file)  # type: ignore[no-untyped-call]
            elif layer.media_type == ZSTD:
                plain = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            hashing = Hashing(plain)
            try:
                yield (reader := io.BufferedReader(hashing, CHUNK))
                intact = hashing.finish() == layer.diff_id
                reader.close()
            except Exception:
                parallel.checkpoint()
                self.verify(layer)
                raise
        if not intact:
            self.verify(layer)
            if self.cache.team:  # The blob has the right digest, so the diff ID was recorded wrongly.
                self.cache.team.reject(layer.digest)
            self.discard(layer)

    def verify(self, layer: Layer) -> None:
        with self.blob(layer):
            pass

    def discard(self, layer: Layer) -> NoReturn:
        self.path(layer.digest).unlink(missing_ok=True)
        raise CorruptCacheError(f"the cached layer {layer.digest[:19]} was damaged and has been removed.")
