"""Choosing or building the wheel for a pin, and fetching it."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import parse_wheel_filename

from jaxstack.host.progress import Advance
from jaxstack.oci.store import Store
from jaxstack.pins.artifacts import Artifact, Downloads
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Archive, Git, subdirectory
from jaxstack.spec import ImageSpec


class WheelAbsentError(Exception):
    """A wheel was built on another machine or has been pruned, and now its file is needed."""

    def __init__(self, sha256: str) -> None:
        self.sha256 = sha256


@dataclass(frozen=True)
class Wheel:
    pin: Pin
    artifact: Artifact
    built: bool = False
    is_fixed: bool = True
    """False if it was built from something that can change while the locks stay as they are."""

    @property
    def version(self) -> str:
        return str(parse_wheel_filename(self.artifact.filename)[1])

    @property
    def metadata(self) -> dict[str, bytes]:
        """What `pip freeze` reads to name a URL: https://packaging.python.org/specifications/direct-url/"""
        direct: dict[str, object]
        match origin := self.pin.origin:
            case Git(url, commit):
                direct = {"url": url, "vcs_info": {"vcs": "git", "commit_id": commit}}
            case Archive(url):
                direct = {"url": url, "archive_info": {"hashes": {"sha256": self.pin.hashes[0]}}}
            case _:
                return {}
        direct |= {"subdirectory": folder} if (folder := subdirectory(origin)) else {}
        return {"direct_url.json": json.dumps(direct, sort_keys=True).encode()}


class Supply:
    """Fetches the wheels of one spec."""

    def __init__(self, store: Store, spec: ImageSpec, needed: Collection[str] | None = None) -> None:
        """With `needed`, only the built wheels that have those hashes are sure to have a file."""
        self.store, self.spec, self._needed = store, spec, needed
        self.downloads = Downloads(store, spec.sources, spec.python, spec.platform)

    def choose(self, pin: Pin) -> Artifact | None:
        """The pin's wheel or source archive. A git commit or a local path has none."""
        return self.downloads.choose(pin) if isinstance(pin.origin, Archive | None) else None

    def has_built(self, wheel: Artifact) -> bool:
        """While a built wheel's layer exists, its file is not needed."""
        is_spared = self._needed is not None and wheel.sha256 not in self._needed
        return is_spared or self.downloads.is_intact(wheel)

    def fetch(self, wheel: Wheel, advance: Advance = lambda count: None) -> Path:
        if wheel.built:
            if self._needed is not None and not self.downloads.is_intact(wheel.artifact):
                raise WheelAbsentError(wheel.artifact.sha256)
            advance(wheel.artifact.size)
            return self.downloads.path(wheel.artifact)
        return self.downloads.fetch(wheel.pin, wheel.artifact, advance)
