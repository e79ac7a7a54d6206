"""A layer's compressed stream. Gzip is one member, and can take in ready-made deflate data as it is."""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import zstandard
from isal import isal_zlib
from zlib_ng import zlib_ng

from jaxstack.host import parallel
from jaxstack.oci import deflate
from jaxstack.oci.formats import CHUNK, GZIP, ZSTD

GZIP_LEVEL = 5
ZSTD_LEVEL = 3
WORTH_REUSING = 6 << 10
"""Smaller deflate streams are compressed again, together. That keeps an image no larger than Docker's."""

_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # RFC 1952: deflate; no name, time or system


@dataclass(frozen=True)
class Deflated:
    """A raw deflate stream, with the sizes and CRC that its zip states."""

    chunks: Iterable[bytes]
    compressed_size: int
    size: int
    crc: int

    def check(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Pass its inflated pieces on. ValueError if they are not as stated."""
        size = crc = 0
        for plain in pieces:
            parallel.checkpoint()
            size += len(plain)
            if size > self.size:
                raise ValueError(f"it holds more than the {self.size} bytes that it states")
            crc = isal_zlib.crc32(plain, crc)
            yield plain
        if size != self.size:
            raise ValueError(deflate.WRONG_SIZES)
        if crc != self.crc:
            raise ValueError("its data does not match its CRC")


class Stream:
    """Compresses into `file`, and hashes the data before and after compression."""

    def __init__(self, file: BinaryIO, compression: str) -> None:
        self.media_type = ZSTD if compression == "zstd" else GZIP
        self.plain_hash, self.packed_hash = hashlib.sha256(), hashlib.sha256()
        self._file = file
        self._reuse = compression == "reuse"
        self._pending = bytearray()
        self._crc = self._size = 0
        self._compressor: Any
        if self.media_type == ZSTD:
            self._compressor = zstandard.ZstdCompressor(ZSTD_LEVEL, threads=2).compressobj()
        else:
            # zlib's own header names the host's system, which would make the digest differ on a Mac.
            self._compressor = zlib_ng.compressobj(GZIP_LEVEL, wbits=-zlib_ng.MAX_WBITS)
            self._emit(_GZIP_HEADER)

    def write(self, plain: bytes) -> None:
        self._pending += plain
        if len(self._pending) >= CHUNK:
            parallel.checkpoint()
            self._compress()

    def write_deflated(self, deflated: Deflated) -> Iterator[bytes]:
        """Append the data, and yield it inflated as it passes."""
        if self._reuse and deflated.compressed_size >= WORTH_REUSING:
            yield from deflated.check(self._splice(deflated))
            self._crc = zlib_ng.crc32_combine(self._crc, deflated.crc, deflated.size)
            self._size += deflated.size
        else:
            for plain in deflated.check(deflate.inflate(deflated.chunks)):
                self.write(plain)
                yield plain

    def finish(self) -> None:
        """End the gzip member or zstd frame."""
        self._compress()
        self._emit(self._compressor.flush())
        if self.media_type == GZIP:
            self._emit(struct.pack("<II", self._crc, self._size & 0xFFFFFFFF))

    def _splice(self, deflated: Deflated) -> Iterator[bytes]:
        self._compress()
        # This stops at a whole byte, and what is compressed later refers to nothing before it.
        self._emit(self._compressor.flush(zlib_ng.Z_FULL_FLUSH))
        for raw, plain in deflate.inflate_and_reopen(deflated.chunks, deflated.size):
            self._emit(raw)
            self.plain_hash.update(plain)
            yield plain

    def _compress(self) -> None:
        self.plain_hash.update(self._pending)
        if self.media_type == GZIP:
            self._crc = isal_zlib.crc32(self._pending, self._crc)
            self._size += len(self._pending)
        self._emit(self._compressor.compress(self._pending))
        self._pending.clear()

    def _emit(self, packed: bytes | bytearray) -> None:
        self.packed_hash.update(packed)
        self._file.write(packed)
