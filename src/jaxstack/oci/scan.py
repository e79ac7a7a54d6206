"""Reading a few files out of an image without unpacking it."""

import posixpath
from collections.abc import Collection, Sequence

from jaxstack.oci import tarreader
from jaxstack.oci.layer import Layer
from jaxstack.oci.tarheader import normalize
from jaxstack.oci.unpack import OPAQUE, WHITEOUT


def read(layers: Sequence[Layer], paths: Collection[str]) -> dict[str, bytes]:
    """The uppermost version of each path that exists; a link is empty. Stops as soon as all are found."""
    found: dict[str, bytes | None] = {}
    for layer in reversed(layers):
        if len(found) == len(set(paths)):
            break
        with layer.open_tar() as archive:
            for member in tarreader.entries(archive):
                folder, name = posixpath.split(normalize(member.name))
                path = posixpath.join(folder, name.removeprefix(WHITEOUT))
                if path in paths and path not in found:
                    found[path] = None if name.startswith(WHITEOUT) else b"".join(member.content)
    return {path: content for path, content in found.items() if content is not None}


def list_changes(layer: Layer) -> list[tuple[str, tarreader.Entry | None]]:
    """A layer's entries by path, without their content.

    Deletions come first, as they concern only the layers below. Each is None, under a path that ends in `/`.
    """
    deleted: list[tuple[str, tarreader.Entry | None]] = []
    added = []
    with layer.open_tar() as archive:
        for member in tarreader.entries(archive):
            folder, name = posixpath.split(path := normalize(member.name))
            if name.startswith(WHITEOUT):
                gone = "" if name == OPAQUE else f"{name.removeprefix(WHITEOUT)}/"
                deleted.append((posixpath.join(folder, gone), None))
            else:
                added.append((path, member))
    return [*deleted, *added]
