"""The hashes of the user's files. A file is read again only when its size, times or inode have changed."""

import hashlib
import os
import time
from collections.abc import Mapping

from jaxstack.cache import Cache, Table, key_of
from jaxstack.oci.formats import CHUNK
from jaxstack.source import kinds
from jaxstack.source.kinds import Kind

Facts = tuple[str, int, str, Kind]
"""A stamp of the file's status, and its size, SHA-256 and kind."""

_KNOWN = Table("file-hashes", dict[str, Facts])
_SETTLED_NS = 2 * 10**9
"""A file's times are coarse, so one that changed this recently could change again without showing it."""


def hash_files(cache: Cache, name: str, files: Mapping[str, os.stat_result]) -> dict[str, Facts]:
    """`name` is the key under which this set's hashes are cached."""
    key, settled = key_of(name, kinds.VERSION), time.time_ns() - _SETTLED_NS
    known = cache.get(_KNOWN, key) or {}
    found, cost = {}, 0
    for path, status in files.items():
        stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        if not (facts := known.get(path)) or facts[0] != stamp:
            facts = _hash_file(path, status.st_size, stamp if status.st_ctime_ns < settled else "")
            cost += CHUNK // 16 + status.st_size  # in bytes, with a share for opening the file
        found[path] = facts
    # Writing the record costs more than reading a few edited files again.
    if cost > 1000 * len(found):
        cache.put(_KNOWN, key, found)
    return found


def _hash_file(path: str, size: int, stamp: str) -> Facts:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123, as a Path costs more than a small file
        start = file.read(min(size, kinds.EXAMINED_BYTES))
        digest, size = hashlib.sha256(start), len(start)
        while chunk := file.read(CHUNK):
            digest.update(chunk)
            size += len(chunk)
    return stamp, size, digest.hexdigest(), kinds.classify(path, start)
