"""Downloading a large file in ranges."""

import hashlib
import io
import os
from contextlib import nullcontext

import pytest

from jaxstack.errors import JaxstackError
from jaxstack.index import ranges
from jaxstack.index.client import Index
from jaxstack.index.settings import Sources

CONTENT = os.urandom((3 << 20) + 5)


def no_ranges(request):
    del request.headers["Range"]


def one_part_breaks_off(request):
    if len(request.server.index.requests) == 3:
        start = request.headers["Range"].removeprefix("bytes=")
        return request.reply(206, b"x", {"Content-Length": 9, "Content-Range": f"bytes {start}/*"})
    return False


def only_the_first_is_a_range(request):
    if len(request.server.index.requests) > 1:
        no_ranges(request)


@pytest.mark.parametrize(
    ("fault", "stated", "requests"),
    [
        (None, len(CONTENT), range(10, 11)),
        (None, 2 << 20, range(10, 11)),
        (no_ranges, len(CONTENT), range(1, 2)),
        (one_part_breaks_off, len(CONTENT), range(13, 21)),
        (only_the_first_is_a_range, len(CONTENT), None),
    ],
)
def test_a_large_file_arrives_whole_or_not_at_all(index, monkeypatch, fault, stated, requests):
    monkeypatch.setattr(ranges, "LARGE", 2 << 20)
    monkeypatch.setattr(ranges, "PART", 256 << 10)
    (index.folder / "big").write_bytes(CONTENT)
    index.fault, file, url = fault, io.BytesIO(), index.url.replace("simple", "files/big")
    with nullcontext() if requests else pytest.raises(JaxstackError, match="another part of big"):
        digest = Index(Sources()).download(url, "big", file, lambda count: None, stated)
        assert (digest, file.getvalue() == CONTENT) == (hashlib.sha256(CONTENT).hexdigest(), True)
        assert len(index.requests) in requests
