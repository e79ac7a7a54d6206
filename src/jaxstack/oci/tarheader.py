"""GNU tar headers. `tarfile` takes 30 µs over each, so regular files get theirs from a ready-made one."""

import posixpath
import tarfile
from functools import cache

from jaxstack.oci.formats import EPOCH

Owner = tuple[int, int]
_NAME_BYTES = 100
_LARGEST_OCTAL = 8**11 - 1


def header(
    path: str, kind: bytes, mode: int, size: int = 0, link: str = "", owner: Owner = (0, 0), time: int = EPOCH
) -> bytes:
    if link or kind != tarfile.REGTYPE or size > _LARGEST_OCTAL:
        return by_tarfile(path, kind, mode, size, link, owner, time)
    name = path.encode("utf-8", "surrogateescape")
    entry = _filled(_blank(kind, mode, owner, time), name[:_NAME_BYTES], size)
    if len(name) <= _NAME_BYTES:
        return entry
    long_name = _filled(_blank(tarfile.GNUTYPE_LONGNAME, 0, (0, 0), 0), b"././@LongLink", len(name) + 1)
    return long_name + name + bytes(tarfile.BLOCKSIZE - len(name) % tarfile.BLOCKSIZE) + entry


def by_tarfile(path: str, kind: bytes, mode: int, size: int, link: str, owner: Owner, time: int) -> bytes:
    info = tarfile.TarInfo(path)
    info.type, info.mode, info.size, info.linkname, info.mtime = kind, mode, size, link, time
    info.uid, info.gid = owner
    return info.tobuf(tarfile.GNU_FORMAT, "utf-8")


@cache
def _blank(kind: bytes, mode: int, owner: Owner, time: int) -> tuple[bytes, int]:
    """A header with no name and size 0, and its checksum without those two fields."""
    block = by_tarfile("", kind, mode, 0, "", owner, time)
    return block, int(block[148:154], 8) - sum(block[124:135])


def _filled(blank: tuple[bytes, int], name: bytes, size: int) -> bytes:
    block, checksum = blank
    octal = b"%011o" % size
    total = b"%06o" % (checksum + sum(name) + sum(octal))
    return b"".join([name, block[len(name) : 124], octal, block[135:148], total, block[154:]])


def normalize(path: str) -> str:
    """From the image's root, with no slash at either end."""
    return posixpath.normpath(path).lstrip("/")
