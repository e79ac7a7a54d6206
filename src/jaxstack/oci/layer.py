"""A layer: an immutable value that fetches its blob when something first reads it."""

import hashlib
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NoReturn

from jaxstack.errors import CorruptCacheError
from jaxstack.host import parallel, progress
from jaxstack.oci.formats import CHUNK, EPOCH, GZIP, ZSTD
from jaxstack.oci.store import Store

_WHEELS = re.compile(r"[\w.-]+==\S+( [\w.-]+==\S+)*")


class _Hashing(io.RawIOBase):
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
class Layer:
    store: Store = field(compare=False, repr=False)
    digest: str
    diff_id: str
    size: int
    media_type: str
    comment: str = ""
    key: str = ""
    """The hash of what it was made from, if its image is to state that. See `Image.states`."""

    @property
    def descriptor(self) -> dict[str, Any]:
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size}

    @property
    def packages(self) -> list[str]:
        """Their names, if it holds only wheels. The direct engine lists those in its comment."""
        return re.findall(r"([\w.-]+)==", self.comment) if _WHEELS.fullmatch(self.comment) else []

    @property
    def path(self) -> Path:
        return self.store.blob_path(self.digest)

    @property
    def is_here(self) -> bool:
        """Whether the blob is on this machine, untouched since it was stored. Readers check its digest."""
        try:
            stat = self.path.stat()
        except FileNotFoundError:
            return False
        return stat.st_size == self.size and stat.st_mtime == EPOCH

    @property
    def is_readable(self) -> bool:
        """Whether the blob is here or in a registry."""
        return self.is_here or bool(self.store.locate(self.digest))

    def fetch(self) -> Path:
        """The blob's file, downloaded first if it is not here."""
        if not self.is_here:
            with self.store.making(self.digest[-32:]):
                if not self.is_here:
                    self.store.fetch(self.digest, self.size)
        return self.path

    @contextmanager
    def open_blob(self) -> Iterator[IO[bytes]]:
        """As it is stored. Its digest is checked when the block ends."""
        with self.fetch().open("rb") as file:
            hashing = _Hashing(file)
            yield (reader := io.BufferedReader(hashing, CHUNK))
            if hashing.finish() != self.digest:
                self._discard()
            reader.close()

    @contextmanager
    def open_tar(self) -> Iterator[IO[bytes]]:
        """Decompressed. Its digest is checked when the block ends, however it ends."""
        import zstandard
        from isal import igzip

        with self.fetch().open("rb") as file:
            plain: Any = file
            if self.media_type == GZIP:
                plain = igzip.open(file)  # type: ignore[no-untyped-call]
            elif self.media_type == ZSTD:
                plain = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            hashing = _Hashing(plain)
            try:
                yield (reader := io.BufferedReader(hashing, CHUNK))
                intact = hashing.finish() == self.diff_id
                reader.close()
            except Exception:
                parallel.checkpoint()
                self.verify()
                raise
        if not intact:
            self.verify()
            self.store.reject(self.digest)  # The blob has the right digest, so the diff ID is wrong.
            self._discard()

    def verify(self) -> None:
        with self.open_blob():
            pass

    def _discard(self) -> NoReturn:
        self.path.unlink(missing_ok=True)
        raise CorruptCacheError(f"the cached layer {self.digest[:19]} was damaged and has been removed.")


def fetch_all(layers: Iterable[Layer]) -> None:
    """Side by side, for a reader that will go through them one by one."""
    if missing := {layer for layer in layers if not layer.is_here}:
        with (
            progress.step(f"fetching {len(missing)} layers", sum(layer.size for layer in missing)) as advance,
            parallel.Pool(parallel.CONNECTIONS) as pool,
        ):
            pool.each(lambda layer: advance(layer.fetch().stat().st_size), missing)


_listener: ContextVar[Callable[[Layer], None] | None] = ContextVar("listener", default=None)


def announce(layers: Iterable[Layer]) -> None:
    """Say that these layers will be part of the image that is being built."""
    if listener := _listener.get():
        for layer in layers:
            listener(layer)


@contextmanager
def listening(listener: Callable[[Layer], None]) -> Iterator[None]:
    """Call `listener` with each layer that the block, or a thread that it starts, announces."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
