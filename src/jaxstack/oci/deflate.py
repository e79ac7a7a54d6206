"""Inflating a raw deflate stream (RFC 1951), and changing it so that another stream can follow it.

A stream is a row of blocks that are not aligned to bytes, and the first bit of each says whether it is the
last. Only zlib's `Z_BLOCK` mode tells where they lie. No Python module offers that, so zlib-ng's C functions
are called, which its extension module exports on Linux and macOS.
"""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

from isal import igzip_lib
from zlib_ng import zlib_ng

from jaxstack.oci.formats import CHUNK

WRONG_SIZES = "its data does not have the sizes that it states"
_Z_BUF_ERROR = -5
_UNUSED_BITS, _IN_LAST_BLOCK, _BLOCK_ENDED = 7, 64, 128  # of `data_type`
_STORED_HEADER_BITS = 3
_STORED_NOTHING = b"\x00\x00\xff\xff"  # a length of 0, and its complement


class _ZngStream(ctypes.Structure):
    """`zng_stream` in zlib-ng.h."""

    _fields_ = (
        ("next_in", ctypes.c_char_p),
        ("avail_in", ctypes.c_uint32),
        ("total_in", ctypes.c_size_t),
        ("next_out", ctypes.c_void_p),
        ("avail_out", ctypes.c_uint32),
        ("total_out", ctypes.c_size_t),
        ("msg", ctypes.c_char_p),
        ("state_and_allocator", ctypes.c_void_p * 4),
        ("data_type", ctypes.c_int),
        ("adler", ctypes.c_uint32),
        ("reserved", ctypes.c_ulong),
    )


def inflate(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the content piece by piece. ValueError unless the chunks are exactly one stream."""
    inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE)
    for raw in chunks:
        while raw or not (inflater.needs_input or inflater.eof):
            try:
                plain = inflater.decompress(raw, 4 * CHUNK)
            except (igzip_lib.IsalError, EOFError) as error:  # type: ignore[misc]
                raise ValueError(f"its data is damaged ({error})") from None
            yield plain
            raw = b""
    if not inflater.eof or inflater.unused_data:
        raise ValueError(WRONG_SIZES)


def inflate_and_reopen(chunks: Iterable[bytes], size: int) -> Iterator[tuple[bytes | bytearray, bytes]]:
    """Like `inflate`, but each piece follows a piece of the stream, changed so that it does not end.

    No block of it is marked as the last, and it stops at a whole byte. `size` is about that of the content.
    """
    output = ctypes.create_string_buffer(min(size + 1, CHUNK))
    block_start, has_ended = 0, False  # in bits, from the start of the chunk
    with _open_inflater() as stream:
        for chunk in chunks:
            if has_ended:
                raise ValueError(WRONG_SIZES)
            raw = bytearray(chunk)
            stream.next_in, stream.avail_in = chunk, len(chunk)
            while True:
                plain, ends = _inflate_blocks(stream, output, len(chunk))
                has_ended = bool(stream.data_type & _IN_LAST_BLOCK and stream.data_type & _BLOCK_ENDED)
                for position in (block_start, *ends):
                    _clear_bit(raw, position)
                block_start = position
                if has_ended or stream.avail_out:
                    break
                yield b"", plain
            if has_ended:
                _add_empty_block(raw, stream.data_type & _UNUSED_BITS)
            yield raw, plain
            block_start -= 8 * len(chunk)
        if not has_ended or stream.avail_in:
            raise ValueError(WRONG_SIZES)


def _inflate_blocks(
    stream: _ZngStream, output: "ctypes.Array[ctypes.c_char]", length: int
) -> tuple[bytes, list[int]]:
    """Inflate until the output is full or the chunk or stream ends. Also gives where blocks ended."""
    stream.next_out, stream.avail_out = ctypes.addressof(output), len(output)
    step, pointer, ends = _load_library().zng_inflate, ctypes.byref(stream), []
    while True:
        if step(pointer, zlib_ng.Z_BLOCK) not in (0, _Z_BUF_ERROR):
            raise ValueError(f"its data is damaged ({(stream.msg or b'no reason given').decode()})")
        if (state := stream.data_type) & _BLOCK_ENDED:
            ends.append(8 * (length - stream.avail_in) - (state & _UNUSED_BITS))
        if state & _IN_LAST_BLOCK or not state & _BLOCK_ENDED:
            return ctypes.string_at(output, len(output) - stream.avail_out), ends


def _clear_bit(raw: bytearray, position: int) -> None:
    """A position in another chunk is left to that chunk."""
    if 0 <= position < 8 * len(raw):
        raw[position // 8] &= ~(1 << position % 8)


def _add_empty_block(raw: bytearray, unused_bits: int) -> None:
    """A stored block's header is three zero bits here, and its length starts at the next whole byte."""
    raw[-1] &= 0xFF >> unused_bits
    if unused_bits < _STORED_HEADER_BITS:
        raw.append(0)
    raw += _STORED_NOTHING


@cache
def _load_library() -> ctypes.CDLL:
    return ctypes.CDLL(zlib_ng.__file__)


@contextmanager
def _open_inflater() -> Iterator[_ZngStream]:
    library, stream = _load_library(), _ZngStream()
    if library.zng_inflateInit2(ctypes.byref(stream), -zlib_ng.MAX_WBITS):
        raise MemoryError
    try:
        yield stream
    finally:
        library.zng_inflateEnd(ctypes.byref(stream))
