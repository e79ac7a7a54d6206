"""Choosing the file that a pin stands for on a platform, and keeping it, hash-checked, in the cache."""

import hashlib
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from jaxstack.cache import Cache, Table, key_of
from jaxstack.errors import JaxstackError
from jaxstack.host.platforms import GLIBC_MINOR, Platform
from jaxstack.host.progress import Advance
from jaxstack.index import tags
from jaxstack.index.settings import Sources
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Archive

if TYPE_CHECKING:
    from jaxstack.index.client import File, Index
    from jaxstack.solver.problem import Terms


@dataclass(frozen=True)
class Artifact:
    filename: str
    sha256: str
    size: int

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")


class _WrongHashError(JaxstackError):
    pass


_CHOSEN = Table("artifacts", Artifact, shared=True)


def open_downloads(cache: Cache, terms: "Terms") -> "Downloads":
    return Downloads(cache, terms.sources, terms.python, terms.platform)


class Downloads:
    """Safe to share between threads. The index is not touched while the cache has what is asked for."""

    def __init__(self, cache: Cache, sources: Sources, python: str, platform: Platform) -> None:
        self.cache = cache
        self.sources = sources
        self.python = python
        self.platform = platform
        self._index: Index | None = None
        self._connecting = threading.Lock()

    @property
    def index(self) -> "Index":
        with self._connecting:
            if not self._index:
                from jaxstack.index.client import Index

                self._index = Index(self.sources)
            return self._index

    def choose(self, pin: Pin) -> Artifact:
        """The best wheel among the pin's hashes, or else its source archive."""

        def make() -> Artifact:
            failure = self._explain_gone(pin)
            for file in self._list_offered(pin):
                if file.sha256:
                    return Artifact(file.filename, file.sha256, self.index.fetch_size(file))
                try:
                    return self._download(pin, file, pin.hashes, lambda count: None)
                except _WrongHashError as error:
                    failure = error
            raise failure

        key = key_of(pin.requirement, pin.hashes, self.python, str(self.platform), GLIBC_MINOR)
        return self.cache.get_or_make(_CHOSEN, key, make, lambda artifact: artifact.sha256 in pin.hashes)

    def path(self, artifact: Artifact) -> Path:
        return self.cache.root / "downloads" / artifact.sha256 / artifact.filename

    def fetch(self, pin: Pin, artifact: Artifact, advance: Advance = lambda count: None) -> Path:
        """The file, its hash checked just now, whether it came from the cache or from the index."""
        if self.is_intact(artifact):
            advance(artifact.size)
            return self.path(artifact)
        failure = self._explain_gone(pin)
        for file in self._list_offered(pin):
            if file.filename == artifact.filename and file.sha256 in (None, artifact.sha256):
                try:
                    sized = replace(file, size=artifact.size)
                    return self.path(self._download(pin, sized, (artifact.sha256,), advance))
                except _WrongHashError as error:
                    failure = error
        raise failure

    def is_intact(self, artifact: Artifact) -> bool:
        path = self.path(artifact)
        if intact := path.exists() and _sha256(path) == artifact.sha256:
            path.touch()
        return intact

    def adopt(self, file: Path, sha256: str | None = None) -> Artifact:
        """Move in a file from the cache's scratch space."""
        artifact = Artifact(file.name, sha256 or _sha256(file), file.stat().st_size)
        self.path(artifact).parent.mkdir(parents=True, exist_ok=True)
        file.replace(self.path(artifact))
        return artifact

    def _list_offered(self, pin: Pin) -> list["File"]:
        """The pin's files that fit the image and are not known to differ from the lock, the best first."""
        from jaxstack.index.client import File

        if isinstance(pin.origin, Archive):
            url = self.sources.with_logins(pin.origin.url)
            return [File(Archive(url).filename, url, Version("0"))]
        files = [file for file in self.index.list_files(pin.name) if file.version == Version(pin.version)]
        files = [file for file in files if file.sha256 in (None, *pin.hashes)]
        # A file that states no hash is tried only if the lock has one that no file states.
        if {file.sha256 for file in files} >= set(pin.hashes):
            files = [file for file in files if file.sha256]
        ranked = [(tags.rank_file(file.filename, self.python, self.platform), file) for file in files]
        fitting = [(rank, bool(file.sha256), file) for rank, file in ranked if rank is not None]
        return [file for *_, file in sorted(fitting, key=lambda entry: entry[:2], reverse=True)]

    def _download(self, pin: Pin, file: "File", hashes: tuple[str, ...], advance: Advance) -> Artifact:
        with self.cache.scratch() as scratch:
            with (scratch / file.filename).open("wb") as partial:
                sha256 = self.index.download(file.url, file.filename, partial, advance, file.size or 0)
            if sha256 not in hashes:
                raise _WrongHashError(
                    f"{file.filename} has the hash sha256:{sha256}, which the lock does not allow for "
                    f"{pin.name}. The download is damaged or the file was replaced; it was not used."
                )
            return self.adopt(scratch / file.filename, sha256)

    def _explain_gone(self, pin: Pin) -> JaxstackError:
        return JaxstackError(
            f"the package index has no file of {pin.requirement} for Python {self.python} on {self.platform} "
            "with a hash that the lock allows. If it has left the index, run `jaxstack lock --upgrade`."
        )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
