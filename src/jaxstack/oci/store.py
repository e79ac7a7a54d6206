"""The cache with its blobs. Each is kept under its digest, or known to lie in a registry."""

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from jaxstack.cache import Cache, Table
from jaxstack.errors import CorruptCacheError
from jaxstack.host import progress
from jaxstack.oci.formats import EPOCH
from jaxstack.oci.refusals import Cause, Limits, RegistryError

if TYPE_CHECKING:
    from jaxstack.oci.registry import Repository
    from jaxstack.oci.session import Session

T = TypeVar("T")
_BRIEFLY = Limits(greeting=2.5, silence=20, waits={Cause.TRANSIENT: (0, 1, 2)}, waiting=60)
"""A registry that is down costs a moment. One that has answered is worth a wait, for the team's base."""
_LOCATIONS = Table("remote", str)


class Store(Cache):
    """Safe to share between threads. It also keeps what this process has learnt of each registry."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._lock = threading.RLock()
        self._sessions: dict[str, Session] = {}
        self._reachable: dict[str, bool] = {}
        self._located: set[str] = set()
        self._rejected: set[str] = set()
        self.failures: dict[tuple[str, str], RegistryError] = {}
        """Why a repository did not give a blob, by its name and the digest."""

    def decode(self, table: Table[T], text: bytes) -> T | None:
        """A layer loads itself from the store that read its record."""

        def bind(fields: dict[str, Any]) -> dict[str, Any]:
            return fields | {"store": self} if "diff_id" in fields and "media_type" in fields else fields

        return table.decode(text, bind)

    def blob_path(self, digest: str) -> Path:
        return self.root.joinpath("blobs", *digest.split(":"))

    def adopt(self, file: Path, digest: str) -> None:
        """Move in a finished file from the cache's scratch space."""
        os.utime(file, (EPOCH, EPOCH))
        self.blob_path(digest).parent.mkdir(parents=True, exist_ok=True)
        file.replace(self.blob_path(digest))

    def connect(self, name: str, limits: Limits | None = None, *, pushing: bool = False) -> "Repository":
        """All that the store reads from a repository, or pushes to it, shares one login."""
        from jaxstack.oci.registry import Repository

        return Repository(name, limits, pushing, self._sessions)

    def connect_briefly(self, name: str) -> "Repository":
        """For a caller that can do without the repository."""
        return self.connect(name, _BRIEFLY)

    def download(self, name: str, digest: str, size: int) -> None:
        with self.scratch() as scratch:
            self.connect(name).download(digest, size, scratch / "blob")
            self.adopt(scratch / "blob", digest)

    def note_location(self, digest: str, name: str) -> None:
        """The repository has just answered, and named the blob."""
        self.put(_LOCATIONS, digest[7:], name)
        self._located.add(digest)
        self._reachable[name] = True

    def locate(self, digest: str) -> str | None:
        """The repository from which the blob can be fetched, if one is known."""
        name = self.get(_LOCATIONS, digest[7:])
        return name if name and self._reachable.get(name, True) else None

    def fetch(self, digest: str, size: int) -> None:
        """CorruptCacheError if that fails, so that the caller looks for another way to the layer."""
        if not (name := self.locate(digest)):
            raise CorruptCacheError(f"the layer {digest[:19]} is damaged or gone.")
        try:
            with self._lock:
                if name not in self._reachable:
                    self.connect_briefly(name).has_blob(digest)
                    self._reachable[name] = True
            if self._reachable[name]:
                return self.download(name, digest, size)
        except RegistryError as error:
            if self._reachable.get(name):
                self.failures[name, digest] = error
            if error.cause in (Cause.ABSENT, Cause.OTHER):
                self.reject(digest)
                raise CorruptCacheError(
                    f"the layer {digest[:19]} is gone from {name}, or damaged there."
                ) from None
            self._give_up(name, error)
        raise CorruptCacheError(f"the layer {digest[:19]} cannot be fetched.")

    def reject(self, digest: str) -> None:
        """Believe nothing more that a registry says of this blob."""
        self._rejected.add(digest)
        self.forget(_LOCATIONS, digest[7:])

    def _give_up(self, name: str, error: RegistryError) -> None:
        with self._lock:
            if self._reachable.get(name, True):
                progress.say(f"  nothing is reused from {name}: {' '.join(error.said.split())}")
            self._reachable[name] = False
