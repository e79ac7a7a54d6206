"""Keeping the cache under a size. What was used longest ago goes first, and bases last."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxstack.cache import FOLDERS, Cache, Table
from jaxstack.errors import InputError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_ENTRIES = {"blobs": "blobs/*/*", "conda": "conda"}
"""What is removed as one piece, where that is not each child of the folder."""


@dataclass(frozen=True, order=True)
class _Entry:
    is_base: bool
    """A base cannot be made again with the same Debian packages, so losing it changes digests."""
    used: float
    path: Path
    size: int


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]i?|)b?", text.strip().lower())
    if not match or (not match[2] and float(match[1]) and not text.lower().endswith("b")):
        raise InputError(f"`{text}` is not a size. Write one such as 20GB or 500MiB.")
    return int(float(match[1]) * _UNITS[match[2]])


def prune(cache: Cache, limit: int, tables: Iterable[Table[Any]]) -> tuple[int, int]:
    """Return the size before and after. `tables` are those that refer to blobs. The caller is alone."""
    entries = sorted(_entries(cache, {table.name: table for table in tables}))
    before = size = sum(entry.size for entry in entries)
    for entry in entries:
        if size > limit or entry.used == 0:
            _remove(cache, entry.path)
            size -= entry.size
    return before, size


def _entries(cache: Cache, tables: dict[str, Table[Any]]) -> Iterator[_Entry]:
    """A blob or an unpacked layer counts as used when a record that names it was last read."""
    used: dict[str, float] = {}
    of_bases: set[str] = set()
    for record in cache.root.glob("records/*/*"):
        names = {record.name}
        if (table := tables.get(record.parent.name)) and (value := table.decode(record.read_bytes())):
            names |= {digest.removeprefix("sha256:") for digest in table.blobs(value)}
        moment, is_base = record.stat().st_mtime, record.parent.name == "bases"
        used |= {name: max(moment, used.get(name, 0)) for name in names}
        of_bases |= names if is_base else set()
        yield _Entry(is_base, moment, record, _size(record))
    for folder in set(FOLDERS) - {"locks", "records"}:
        for path in cache.root.glob(_ENTRIES.get(folder, f"{folder}/*")):
            if folder in ("downloads", "tools", "conda"):
                moment = max((each.lstat().st_mtime for each in path.glob("*")), default=0)
            else:
                moment = used.get(path.name, 0)
            yield _Entry(path.name in of_bases, moment, path, _size(path))


def _size(path: Path) -> int:
    size = path.lstat().st_blocks * 512
    for folder, subfolders, files in os.walk(path):
        size += sum(os.lstat(f"{folder}/{name}").st_blocks * 512 for name in subfolders + files)
    return size


def _remove(cache: Cache, path: Path) -> None:
    """A folder leaves by rename, so that being stopped here leaves no half of one behind."""
    if path.is_dir():
        shutil.rmtree(path.rename(cache.folder("scratch") / os.urandom(8).hex()))
    else:
        path.unlink()
