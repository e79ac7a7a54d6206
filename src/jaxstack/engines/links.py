"""Copying through the image's symbolic links. A layer that put a folder in a link's place would hide it."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace

from jaxstack.base.model import Base
from jaxstack.cache import Table, key_of
from jaxstack.errors import InputError
from jaxstack.oci.model import Image, Layer
from jaxstack.oci.store import Store
from jaxstack.spec import ImageSpec

_LINKS = Table("links", dict[str, str], shared=True)
_WITH_LINKS = (
    "bin",
    "etc",
    "jax-stable-stack",
    "lib",
    "lib32",
    "lib64",
    "libx32",
    "opt",
    "sbin",
    "usr",
    "var",
)
"""The top folders in which an image on jaxstack's own Debian base has links."""
_MAX_LINKS = 40


def followed(store: Store, spec: ImageSpec, base: Base, image: Image) -> ImageSpec:
    """The spec with each copied file at the path where it lands in `image`."""
    tops = {file.path.partition("/")[0] for file in spec.copied}
    if not tops or (spec.base.debian and tops.isdisjoint(_WITH_LINKS)):
        return spec
    links: dict[str, str] = {}
    for layer in image.layers:
        if layer in base.image.layers or "==" not in layer.comment:  # wheels hold no links
            links = _updated(store, links, layer)
    moved = {}
    for file in spec.copied:
        folder, name = (
            (file.path, "") if file.content is None and not file.link else posixpath.split(file.path)
        )
        path = posixpath.join(_resolved(folder, links), name).rstrip("/")
        moved[path] = file if path == file.path else replace(file, path=path)
    return replace(spec, copied=tuple(moved.values()))


def _updated(store: Store, below: Mapping[str, str], layer: Layer) -> dict[str, str]:
    """The links after `layer`, which may add, replace or delete some."""

    def read() -> dict[str, str]:
        from jaxstack.oci import scan

        return scan.links(store, layer, below)

    return store.cache.get_or_make(_LINKS, key_of(below, layer.diff_id), read)


def _resolved(folder: str, links: Mapping[str, str]) -> str:
    done, pending, followed_links = "", folder.split("/")[::-1], 0
    while pending:
        step = posixpath.normpath(f"/{done}/{pending.pop()}").lstrip("/")
        if step not in links:
            done = step
            continue
        if (followed_links := followed_links + 1) > _MAX_LINKS:
            raise InputError(f"`copy` writes to /{folder}, which is a loop of links in the image.")
        done = "" if links[step].startswith("/") else done
        pending += links[step].split("/")[::-1]
    return done
