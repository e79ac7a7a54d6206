"""A built image, with what it was made from."""

from dataclasses import dataclass

from jaxstack.cache import Cache, Table
from jaxstack.matrix import Stack
from jaxstack.oci.model import Image
from jaxstack.spec import ImageSpec


@dataclass(frozen=True)
class Build:
    stack: Stack
    spec: ImageSpec
    image: Image
    engine: str
    base: str
    """The base's digest."""
    refreshed: bool
    """Whether `--refresh-base` asked for it."""


@dataclass(frozen=True)
class _Record:
    image: Image
    engine: str
    base: str
    refreshed: bool


BUILDS = Table("builds", _Record, lambda record: record.image.blobs)


def recorded(cache: Cache, stack: Stack, spec: ImageSpec) -> Build | None:
    """The last build of this spec, whether or not the cache still has its layers."""
    found = cache.get(BUILDS, spec.digest)
    return Build(stack, spec, found.image, found.engine, found.base, found.refreshed) if found else None


def record(cache: Cache, build: Build) -> Build:
    cache.put(BUILDS, build.spec.digest, _Record(build.image, build.engine, build.base, build.refreshed))
    return build
