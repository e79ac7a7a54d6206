"""A wheel for every pin: downloaded, or else built from source."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs

from packaging.utils import parse_wheel_filename

from jaxstack import parallel
from jaxstack.image.base import Bases
from jaxstack.index.downloads import Artifact, Downloads
from jaxstack.lock.format import Pin
from jaxstack.progress import Advance
from jaxstack.spec import ImageSpec


@dataclass(frozen=True)
class Wheel:
    pin: Pin
    artifact: Artifact
    built: bool = False

    @property
    def version(self) -> str:
        return str(parse_wheel_filename(self.artifact.filename)[1])

    @property
    def metadata(self) -> dict[str, bytes]:
        """What `pip freeze` reads to name a URL: https://packaging.python.org/specifications/direct-url/"""
        location = self.pin.url.partition("#")[0]
        origin: dict[str, object]
        if location.startswith("git+"):
            url, _, commit = location.removeprefix("git+").rpartition("@")
            origin = {"url": url, "vcs_info": {"vcs": "git", "commit_id": commit}}
        elif location.startswith("http"):
            origin = {"url": location, "archive_info": {"hashes": {"sha256": self.pin.hashes[0]}}}
        else:
            return {}
        origin |= {"subdirectory": folder} if (folder := subdirectory(self.pin)) else {}
        return {"direct_url.json": json.dumps(origin, sort_keys=True).encode()}


def subdirectory(pin: Pin) -> str:
    return parse_qs(pin.url.partition("#")[2]).get("subdirectory", [""])[0]


class Supply:
    def __init__(self, bases: Bases, spec: ImageSpec) -> None:
        self.bases, self.spec = bases, spec
        self.downloads = Downloads(bases.store.cache, spec.sources, spec.python, spec.platform)

    def wheels(self, pins: Iterable[Pin]) -> list[Wheel]:
        """Which wheel each pin is, without downloading the ready-made ones."""
        listed = list(pins)
        with parallel.Pool(parallel.CONNECTIONS) as pool:
            chosen = pool.each(self._published, listed)
        return [self._wheel(pin, artifact) for pin, artifact in zip(listed, chosen, strict=True)]

    def fetch(self, wheel: Wheel, advance: Advance = lambda count: None) -> Path:
        if wheel.built:
            advance(wheel.artifact.size)
            return self.downloads.path(wheel.artifact)
        return self.downloads.fetch(wheel.pin, wheel.artifact, advance)

    def _published(self, pin: Pin) -> Artifact | None:
        return None if pin.url.startswith(("git+", "file:")) else self.downloads.choose(pin)

    def _wheel(self, pin: Pin, artifact: Artifact | None) -> Wheel:
        if artifact and artifact.is_wheel:
            return Wheel(pin, artifact)
        from jaxstack.image import sourcebuild

        return Wheel(pin, sourcebuild.wheel(self, pin, artifact), built=True)
