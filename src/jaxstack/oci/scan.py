"""Reading a few files out of an image without unpacking it."""

import posixpath
import tarfile
from collections.abc import Collection, Mapping, Sequence

from jaxstack.oci import tarreader
from jaxstack.oci.model import Layer
from jaxstack.oci.store import Store
from jaxstack.oci.unpack import OPAQUE, WHITEOUT


def read(store: Store, layers: Sequence[Layer], paths: Collection[str]) -> dict[str, bytes]:
    """The uppermost version of each path that exists; a link is empty. Stops as soon as all are found."""
    found: dict[str, bytes | None] = {}
    for layer in reversed(layers):
        if len(found) == len(set(paths)):
            break
        with store.tar(layer) as archive:
            for member in tarreader.entries(archive):
                folder, name = posixpath.split(posixpath.normpath(member.name).lstrip("/"))
                path = posixpath.join(folder, name.removeprefix(WHITEOUT))
                if path in paths and path not in found:
                    found[path] = None if name.startswith(WHITEOUT) else b"".join(member.content)
    return {path: content for path, content in found.items() if content is not None}


def links(store: Store, layer: Layer, below: Mapping[str, str]) -> dict[str, str]:
    """An image's symbolic links with their targets, given those of the layers below."""
    kept, added = dict(below), {}
    with store.tar(layer) as archive:
        for member in tarreader.entries(archive):
            folder, name = posixpath.split(path := posixpath.normpath(member.name).lstrip("/"))
            kept.pop(path, None)
            if name.startswith(WHITEOUT):
                gone = folder if name == OPAQUE else posixpath.join(folder, name.removeprefix(WHITEOUT))
                kept = {
                    link: target for link, target in kept.items() if not f"{link}/".startswith(f"{gone}/")
                }
            elif member.kind == tarfile.SYMTYPE:
                added[path] = member.link
    return kept | added
