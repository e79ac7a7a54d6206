"""Choosing the file that a pin stands for on a platform, and keeping it, hash-checked, in the cache."""

import hashlib
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from packaging import tags
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from jaxstack.cache import Cache, Table, key_of
from jaxstack.errors import JaxstackError
from jaxstack.host.platforms import GLIBC_MINOR, Platform
from jaxstack.host.progress import Advance
from jaxstack.index.settings import Sources
from jaxstack.lock.format import Pin
from jaxstack.lock.inputs import Inputs
from jaxstack.lock.origins import Archive

if TYPE_CHECKING:
    from jaxstack.index.client import File, Index


@dataclass(frozen=True)
class Artifact:
    filename: str
    sha256: str
    size: int

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")


_CHOSEN = Table("artifacts", Artifact)


def downloads_for(cache: Cache, inputs: Inputs) -> "Downloads":
    return Downloads(cache, inputs.sources, inputs.python, inputs.platform)


@cache
def tag_ranks(python: str, platform: Platform) -> dict[tags.Tag, int]:
    """The wheel tags that the image takes, ranked as pip would rank them there."""
    aliases = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
    systems = []
    for minor in range(GLIBC_MINOR, 4, -1):
        systems += [f"manylinux_2_{minor}", *([aliases[minor]] if minor in aliases else [])]
    names = [f"{system}_{platform.machine}" for system in (*systems, "linux")]
    version, interpreter = Version(python).release, "cp" + python.replace(".", "")
    ordered = [
        *tags.cpython_tags(version, [interpreter], names),
        *tags.compatible_tags(version, interpreter, names),
    ]
    return {tag: rank for rank, tag in enumerate(ordered)}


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
            if (file := self._best(pin)).sha256:
                return Artifact(file.filename, file.sha256, self.index.size(file))
            return self._download(pin, file, pin.hashes, lambda count: None)

        key = key_of(pin.requirement, pin.hashes, self.python, str(self.platform), GLIBC_MINOR)
        return self.cache.get_or_make(_CHOSEN, key, make)

    def path(self, artifact: Artifact) -> Path:
        return self.cache.root / "downloads" / artifact.sha256 / artifact.filename

    def fetch(self, pin: Pin, artifact: Artifact, advance: Advance = lambda count: None) -> Path:
        """The file, its hash checked just now, whether it came from the cache or from the index."""
        if self.is_intact(artifact):
            advance(artifact.size)
            return self.path(artifact)
        offered = [file for file in self._offered(pin) if file.filename == artifact.filename]
        if not offered:
            raise self._gone(pin)
        self._download(pin, offered[0], (artifact.sha256,), advance)
        return self.path(artifact)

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

    def _offered(self, pin: Pin) -> list["File"]:
        """The pin's files that are not known to differ from the lock, those that state a hash first."""
        from jaxstack.index.client import File

        if isinstance(pin.origin, Archive):
            return [File(pin.origin.filename, pin.origin.url, Version("0"))]
        files = [file for file in self.index.files(pin.name) if file.version == Version(pin.version)]
        stated = [file for file in files if file.sha256 in pin.hashes]
        unstated = [file for file in files if not file.sha256]
        # A folder or page of links may hold private builds of a version: then only an index's word counts.
        return stated or unstated

    def _best(self, pin: Pin) -> "File":
        ranks = tag_ranks(self.python, self.platform)
        wheels, archives = [], []
        for file in self._offered(pin):
            if not file.filename.endswith(".whl"):
                archives.append(file)
                continue
            _, _, build, wheel_tags = parse_wheel_filename(file.filename)
            if fits := [ranks[tag] for tag in wheel_tags if tag in ranks]:
                wheels.append((-min(fits), build, file))
        if wheels:
            return max(wheels, key=lambda entry: entry[:2])[2]
        if archives:
            return archives[0]
        raise self._gone(pin)

    def _download(self, pin: Pin, file: "File", hashes: tuple[str, ...], advance: Advance) -> Artifact:
        with self.cache.scratch() as scratch:
            with (scratch / file.filename).open("wb") as partial:
                sha256 = self.index.download(file.url, file.filename, partial, advance)
            if sha256 not in hashes:
                raise JaxstackError(
                    f"{file.filename} has the hash sha256:{sha256}, which the lock does not allow for "
                    f"{pin.name}. The download is damaged or the file was replaced; it was not used."
                )
            return self.adopt(scratch / file.filename, sha256)

    def _gone(self, pin: Pin) -> JaxstackError:
        return JaxstackError(
            f"the package index has no file of {pin.requirement} for Python {self.python} on {self.platform} "
            "with a hash that the lock allows. If it has left the index, run `jaxstack lock --upgrade`."
        )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
