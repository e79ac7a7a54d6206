"""Blobs, kept in the cache under their digests."""

import hashlib
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NoReturn

from jaxstack.cache import Cache
from jaxstack.errors import CorruptCacheError
from jaxstack.host import parallel
from jaxstack.oci.model import EPOCH, GZIP, ZSTD, Layer

CHUNK = 1 << 20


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
        """Whether the blobs are there, untouched since they were stored. Their readers check the digests."""
        try:
            stats = [(layer.size, self.path(layer.digest).stat()) for layer in layers]
        except FileNotFoundError:
            return False
        return all(stat.st_size == size and stat.st_mtime == EPOCH for size, stat in stats)

    def adopt(self, file: Path, digest: str) -> None:
        """Move in a finished file from the cache's scratch space."""
        os.utime(file, (EPOCH, EPOCH))
        self.path(digest).parent.mkdir(parents=True, exist_ok=True)
        file.replace(self.path(digest))

    @contextmanager
    def blob(self, layer: Layer) -> Iterator[IO[bytes]]:
        """The layer as it is stored. Its digest is checked when the block ends."""
        with self.path(layer.digest).open("rb") as file:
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

        with self.path(layer.digest).open("rb") as file:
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
            self.discard(layer)

    def verify(self, layer: Layer) -> None:
        with self.blob(layer):
            pass

    def discard(self, layer: Layer) -> NoReturn:
        self.path(layer.digest).unlink(missing_ok=True)
        raise CorruptCacheError(f"the cached layer {layer.digest[:19]} was damaged and has been removed.")
