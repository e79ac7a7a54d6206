"""Large files come one after another, each in ranges over several connections.

Side by side they would all arrive at the end, and only then could their layers be made and uploaded.
"""

import re
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any

from jaxstack.errors import JaxstackError
from jaxstack.host import parallel

LARGE = 64 << 20
PART = 8 << 20
_CHUNK = 1 << 20
_CONNECTIONS = 4
_ONE_AT_A_TIME = threading.Lock()

Get = Callable[[dict[str, str]], AbstractContextManager[Any]]
"""Asks for the file with these headers."""


def read_chunks(get: Get, what: str, size: int) -> Generator[bytes, None, None]:
    """The file's content. `size` is what the index states, and only decides whether to ask for ranges."""

    def range_header(start: int, length: int) -> dict[str, str]:
        return {"Range": f"bytes={start}-{start + length - 1}"}

    def fetch_part(start: int) -> list[bytes]:
        with get(range_header(start, PART)) as response:
            if not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                raise JaxstackError(f"the package index sent another part of {what} than was asked for.")
            return list(_read(response))

    with get(range_header(0, _CHUNK) if size >= LARGE else {}) as response:
        stated = re.fullmatch(r"bytes 0-(\d+)/(\d+|\*)", response.headers.get("Content-Range", ""))
        yield from _read(response)
    if response.status_code != 206 or not stated:  # A server may ignore Range (RFC 9110, 14.2).
        return
    pending: deque[Future[list[bytes]]] = deque()
    with _ONE_AT_A_TIME, parallel.Pool(_CONNECTIONS) as pool:
        for start in range(int(stated[1]) + 1, size if stated[2] == "*" else int(stated[2]), PART):
            pending.append(pool.submit(fetch_part, start))
            if len(pending) > _CONNECTIONS:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


def _read(response: Any) -> Iterator[bytes]:
    while chunk := response.raw.read(_CHUNK):
        parallel.checkpoint()
        yield chunk
