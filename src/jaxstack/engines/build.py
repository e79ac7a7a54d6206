"""A built image, with what it was made from."""

from dataclasses import dataclass

from jaxstack.cache import Table, Trace
from jaxstack.matrix import Stack
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.spec import INPUTS_LABEL, ImageSpec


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

    @property
    def inputs(self) -> str:
        return self.image.labels[INPUTS_LABEL]

    @property
    def runtime(self) -> str | None:
        """The runtime that its checks prefer: Docker has the image already if it built it."""
        return "docker" if self.engine == "docker" else None


@dataclass(frozen=True)
class _Record:
    image: Image
    engine: str
    base: str
    refreshed: bool


BUILDS = Table(
    "builds",
    _Record,
    lambda record: record.image.blobs,
    shared=True,
    product=lambda record: record.image.digest,
)


def read_record(store: Store, stack: Stack, spec: ImageSpec) -> Build | None:
    """The last build of this spec, whether or not the cache still has its layers."""
    found = store.get(BUILDS, spec.digest)
    return Build(stack, spec, found.image, found.engine, found.base, found.refreshed) if found else None


def find_image(store: Store, spec: ImageSpec, base: str, engine: str) -> Image | None:
    """The image that this engine has made of this spec and base, here or for the registry."""

    def fits(found: _Record) -> bool:
        made_from = (found.image.labels.get(INPUTS_LABEL), found.base, found.engine)
        return made_from == (spec.inputs, base, engine) and found.image.is_readable

    found = store.find(BUILDS, spec.digest, fits)
    return found.image if found else None


def record(store: Store, build: Build, made_from: Trace | None = None) -> Build:
    store.put(
        BUILDS, build.spec.digest, _Record(build.image, build.engine, build.base, build.refreshed), made_from
    )
    return build
