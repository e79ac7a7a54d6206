"""A layer's compressed stream. Gzip can take in ready-made deflate data without compressing it again."""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import zstandard
from isal import igzip_lib, isal_zlib
from zlib_ng import zlib_ng

from jaxstack.host import parallel
from jaxstack.oci.model import GZIP, ZSTD
from jaxstack.oci.store import CHUNK

GZIP_LEVEL = 5
ZSTD_LEVEL = 3
WORTH_REUSING = 6 << 10
"""Smaller deflate streams are compressed again, together. That keeps an image no larger than Docker's."""

_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # RFC 1952: deflate; no name, time or system


@dataclass(frozen=True)
class Deflated:
    """A raw deflate stream, with the sizes and CRC that its zip states. A gzip member needs no more."""

    chunks: Iterable[bytes]
    compressed_size: int
    size: int
    crc: int

    def inflate(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield the stream piece by piece, raw and inflated. ValueError if it is not as claimed."""
        inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE)
        size = crc = 0
        for raw in self.chunks:
            parallel.checkpoint()
            while raw or not (inflater.needs_input or inflater.eof):
                try:
                    plain = inflater.decompress(raw, 4 * CHUNK)
                except (igzip_lib.IsalError, EOFError) as error:  # type: ignore[misc]
                    raise ValueError(f"its data is damaged ({error})") from None
                size += len(plain)
                if size > self.size:
                    raise ValueError(f"it holds more than the {self.size} bytes that it states")
                crc = isal_zlib.crc32(plain, crc)
                yield raw, plain
                raw = b""
        if not inflater.eof or inflater.unused_data or size != self.size:
            raise ValueError("its data does not have the sizes that it states")
        if crc != self.crc:
            raise ValueError("its data does not match its CRC")


class Stream:
    """Compresses into `file`, and hashes the data before and after compression."""

    def __init__(self, file: BinaryIO, compression: str) -> None:
        self.media_type = ZSTD if compression == "zstd" else GZIP
        self.plain_hash, self.packed_hash = hashlib.sha256(), hashlib.sha256()
        self._file = file
        self._reuse = compression == "reuse"
        self._compressor: Any = None
        self._pending = bytearray()

    def write(self, plain: bytes) -> None:
        self._pending += plain
        if len(self._pending) >= CHUNK:
            parallel.checkpoint()
            self._compress()

    def write_deflated(self, deflated: Deflated) -> Iterator[bytes]:
        """Append the data, and yield it inflated as it passes."""
        reuse = self._reuse and deflated.compressed_size >= WORTH_REUSING
        if reuse:
            self.flush()
            self._emit(_GZIP_HEADER)
        for raw, plain in deflated.inflate():
            if reuse:
                self.plain_hash.update(plain)
                self._emit(raw)
            else:
                self.write(plain)
            yield plain
        if reuse:
            self._emit(struct.pack("<II", deflated.crc, deflated.size & 0xFFFFFFFF))

    def flush(self) -> None:
        """End the gzip member or zstd frame."""
        if self._pending:
            self._compress()
        if self._compressor:
            self._emit(self._compressor.flush())
            self._compressor = None

    def _compress(self) -> None:
        self.plain_hash.update(self._pending)
        if self.media_type == ZSTD:
            self._compressor = (
                self._compressor or zstandard.ZstdCompressor(ZSTD_LEVEL, threads=2).compressobj()
            )
        elif not self._compressor:
            self._compressor = zlib_ng.compressobj(GZIP_LEVEL, wbits=31)
            # zlib's header names the host's system, which would make the digest differ on a Mac.
            self._emit(_GZIP_HEADER + self._compressor.compress(self._pending)[len(_GZIP_HEADER) :])
            self._pending.clear()
        self._emit(self._compressor.compress(self._pending))
        self._pending.clear()

    def _emit(self, packed: bytes) -> None:
        self.packed_hash.update(packed)
        self._file.write(packed)
