"""A zip member's bytes as they lie in the file, which `zipfile` does not give out. After APPNOTE.TXT 4.3."""

import os
import struct
import zipfile
from collections.abc import Iterator

from jaxstack.oci.deflate import WRONG_SIZES
from jaxstack.oci.formats import CHUNK
from jaxstack.oci.streams import Deflated

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 0x1


def deflated(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Deflated | None:
    """The member's raw deflate stream; None if it is stored in another way.

    Sizes and CRC come from the central directory, so zip64 and data descriptors need no care here.
    """
    if member.flag_bits & _ENCRYPTED:
        raise ValueError("it is encrypted")
    if member.compress_type == zipfile.ZIP_STORED and member.compress_size != member.file_size:
        raise ValueError(WRONG_SIZES)
    if member.compress_type != zipfile.ZIP_DEFLATED:
        return None
    assert archive.fp
    descriptor = archive.fp.fileno()
    header = os.pread(descriptor, _LOCAL_HEADER.size, member.header_offset)
    if len(header) < _LOCAL_HEADER.size or not header.startswith(b"PK\x03\x04"):
        raise ValueError("its header is not where the directory says")
    _, name_length, extra_length = _LOCAL_HEADER.unpack(header)
    start = member.header_offset + _LOCAL_HEADER.size + name_length + extra_length
    end = start + member.compress_size
    if end > archive.start_dir:
        raise ValueError("its data runs past the end of the archive")
    chunks = (os.pread(descriptor, min(CHUNK, end - offset), offset) for offset in range(start, end, CHUNK))
    return Deflated(chunks, member.compress_size, member.file_size, member.CRC)


def chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """The member's content, by `zipfile`, which checks the CRC."""
    size = 0
    with archive.open(member) as file:
        while chunk := file.read(CHUNK):
            size += len(chunk)
            yield chunk
    if size != member.file_size:
        raise ValueError(WRONG_SIZES)
