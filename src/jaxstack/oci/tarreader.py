"""Reading a tar stream. `tarfile` spends more on a small file than it takes to inflate, hash and write it.

This follows POSIX's ustar and pax formats and GNU's long names and numbers, which are what layers are
written in. The headers' checksums are not read, as the layer's digest covers them.
"""

import struct
import tarfile
from collections.abc import Iterator
from typing import IO, NamedTuple

from jaxstack.errors import JaxstackError
from jaxstack.oci.formats import CHUNK

_BLOCK = tarfile.BLOCKSIZE
_FIELDS = struct.Struct("100s8s8s8s12s12s8xc100s8s80x155s12x")
_USTAR = b"ustar\x0000"
_END = bytes(_BLOCK)
_LONG = {tarfile.GNUTYPE_LONGNAME: b"path", tarfile.GNUTYPE_LONGLINK: b"linkpath"}
_REGULAR = (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.CONTTYPE)
_LONGEST_HEADER = 1 << 20


class Entry(NamedTuple):
    name: str
    kind: bytes
    """One of tarfile's types. Every regular file has REGTYPE."""
    mode: int
    uid: int
    gid: int
    mtime: float
    link: str
    content: Iterator[bytes]
    """It can be read until the next entry is asked for."""


def entries(archive: IO[bytes]) -> Iterator[Entry]:
    try:
        yield from _entries(archive)
    except (ValueError, struct.error) as error:
        raise JaxstackError(f"a layer is not a sound tar: {error}.") from None


def _entries(archive: IO[bytes]) -> Iterator[Entry]:
    shared: dict[bytes, bytes] = {}
    own: dict[bytes, bytes] = {}
    while (block := archive.read(_BLOCK)) and block != _END:
        fields = _FIELDS.unpack(block)
        length, kind = fields[4], fields[6]
        if kind in _LONG:
            own[_LONG[kind]] = _cut(_extension(archive, _number(length)))
        elif kind in (tarfile.XHDTYPE, tarfile.XGLTYPE):
            (own if kind == tarfile.XHDTYPE else shared).update(_pax(_extension(archive, _number(length))))
        else:
            yield (entry := _parse_entry(archive, fields, shared | own))
            own = {}
            for _ in entry.content:
                pass


def _parse_entry(archive: IO[bytes], fields: tuple[bytes, ...], stated: dict[bytes, bytes]) -> Entry:
    """What earlier headers have `stated` overrides the fields of the entry's own."""
    name, mode, uid, gid, length, mtime, kind, link, magic, prefix = fields
    name = _cut(prefix) + b"/" + _cut(name) if magic == _USTAR and prefix[0] else _cut(name)
    name = stated.get(b"path") or name
    if kind == tarfile.GNUTYPE_SPARSE or b"GNU.sparse." in b" ".join(stated):
        raise ValueError(f"{_text(name)} is a sparse file, which layers should not hold")
    size = 0
    if kind in _REGULAR:
        size = int(stated.get(b"size") or _number(length))
        kind = tarfile.DIRTYPE if kind == tarfile.AREGTYPE and name.endswith(b"/") else tarfile.REGTYPE
    return Entry(
        _text(name),
        kind,
        _number(mode),
        int(stated.get(b"uid") or _number(uid)),
        int(stated.get(b"gid") or _number(gid)),
        float(stated.get(b"mtime") or _number(mtime)),
        _text(stated.get(b"linkpath") or _cut(link)),
        _content(archive, size),
    )


def _content(archive: IO[bytes], size: int) -> Iterator[bytes]:
    padding = -size % _BLOCK
    while size > 0:
        if not (chunk := archive.read(min(size, CHUNK))):
            raise JaxstackError("a layer is not a sound tar: it ends inside a file.")
        size -= len(chunk)
        yield chunk
    archive.read(padding)


def _extension(archive: IO[bytes], size: int) -> bytes:
    if size > _LONGEST_HEADER:
        raise ValueError("a header is longer than 1 MiB")
    return b"".join(_content(archive, size))


def _pax(records: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each is `LENGTH KEY=VALUE` and a line break, with LENGTH counting all of that."""
    while records:
        digits = records[: records.index(b" ")]
        if (length := int(digits)) <= len(digits):
            raise ValueError("a pax header has a wrong length")
        key, _, value = records[len(digits) + 1 : length - 1].partition(b"=")
        yield key, value
        records = records[length:]


def _number(field: bytes) -> int:
    if field[0] & 0x80:  # base 256, which 0xFF makes negative
        return int.from_bytes(field, signed=True) if field[0] == 0xFF else int.from_bytes(field[1:])
    return int(_cut(field).strip() or b"0", 8)


def _cut(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _text(field: bytes) -> str:
    return field.decode("utf-8", "surrogateescape")
