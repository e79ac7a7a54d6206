"""An image's layers as one tar, with what upper layers replace or delete left out."""

import io
import posixpath
import tarfile
from collections.abc import Callable, Iterator, Mapping
from typing import IO

from jaxstack.oci.formats import CHUNK, EPOCH
from jaxstack.oci.layer import Layer, fetch_all
from jaxstack.oci.model import Image
from jaxstack.oci.unpack import OPAQUE, WHITEOUT


def write(
    image: Image, into: IO[bytes], extra: Mapping[str, bytes], adjust: Callable[[tarfile.TarInfo], None]
) -> None:
    """The layers are read from the top down, so the first entry for a path wins.

    The `extra` files lie above them all. `adjust` may change each entry before it is written.
    """
    fetch_all(image.layers)
    folders = sorted({folder for path in extra for folder in _parents(path) if folder})
    written = {*folders, *extra}
    closed: set[str] = set()  # the paths under which lower layers' entries are hidden
    with tarfile.open(fileobj=into, mode="w|", bufsize=CHUNK) as target:
        for path in folders:
            info = tarfile.TarInfo(path)
            info.type, info.mode, info.mtime = tarfile.DIRTYPE, 0o755, EPOCH
            target.addfile(info)
        for path, content in extra.items():
            info = tarfile.TarInfo(path)
            info.size, info.mtime = len(content), EPOCH
            info.mode = 0o755 if content.startswith(b"#!") else 0o644
            target.addfile(info, io.BytesIO(content))
        for layer in reversed(image.layers):
            _copy_visible(layer, target, written, closed, adjust)


def _copy_visible(
    layer: Layer,
    target: tarfile.TarFile,
    written: set[str],
    closed: set[str],
    adjust: Callable[[tarfile.TarInfo], None],
) -> None:
    """Write what upper layers leave of this one, and add what it hides to `written` and `closed`."""
    deleted, closing, files = set(), set(), set()
    orphans: dict[str, list[tarfile.TarInfo]] = {}
    for member, stream in _entries(layer):
        folder, name = posixpath.split(path := member.name)
        if name == OPAQUE:
            closing.add(folder)
        elif name.startswith(WHITEOUT):
            deleted.add(posixpath.join(folder, name.removeprefix(WHITEOUT)))
        elif path not in written and closed.isdisjoint(_parents(path)):
            written.add(path)
            adjust(member)
            if not member.isdir():
                closing.add(path)
            if member.islnk() and member.linkname not in files:
                orphans.setdefault(member.linkname, []).append(member)
            else:
                files.add(path)
                target.addfile(member, stream)
    if orphans:
        _adopt(layer, orphans, target)
    written |= deleted
    closed |= deleted | closing


def _adopt(layer: Layer, orphans: dict[str, list[tarfile.TarInfo]], target: tarfile.TarFile) -> None:
    """Give their content to hard links whose first name an upper layer replaced."""
    for member, stream in _entries(layer):
        if links := orphans.pop(member.name, None):
            member.name = links[0].name
            target.addfile(member, stream)
            for link in links[1:]:
                link.linkname = member.name
                target.addfile(link)


def _entries(layer: Layer) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    with layer.open_tar() as archive, tarfile.open(fileobj=archive, mode="r|", bufsize=64 << 10) as source:
        for member in source:
            member.name, member.pax_headers = _relative(member.name), {}
            if member.islnk():
                member.linkname = _relative(member.linkname)
            if member.name and not member.isdev():
                yield member, source.extractfile(member) if member.isfile() else None


def _relative(path: str) -> str:
    return posixpath.normpath(f"/{path}").lstrip("/")


def _parents(path: str) -> Iterator[str]:
    while path:
        yield (path := posixpath.dirname(path))
