"""Keeping the cache under a size. What was used longest ago goes first, and bases last.

The cache may lie in a folder that the user also writes to. So only entries that have the names and marks of
jaxstack's own are counted and deleted.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from jaxstack.cache import SCRATCH, Cache, records
from jaxstack.errors import InputError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_HASH = "[0-9a-f]{64}"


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


def prune(cache: Cache, limit: int, blob_time: int) -> tuple[int, int]:
    """Return the size before and after. Own blobs have the time `blob_time`. The caller must be alone."""
    entries = sorted(_list_entries(cache, blob_time))
    before = size = sum(entry.size for entry in entries)
    for entry in entries:
        if size > limit or entry.used == 0:
            _remove(cache, entry.path)
            size -= entry.size
    return before, size


def _list_entries(cache: Cache, blob_time: int) -> Iterator[_Entry]:
    """A blob or an unpacked layer counts as used when a record that names it was last read."""

    def own(folders: str, name: str, is_marked: Callable[[Path], object]) -> Iterator[Path]:
        named = (path for path in cache.root.glob(f"{folders}/*") if re.fullmatch(name, path.name))
        return (path for path in named if not path.is_symlink() and is_marked(path))

    used: dict[str, float] = {}
    of_bases: set[str] = set()
    for path in own("records/*", "[0-9a-f]{32,64}", _is_record):
        record = records.read(path)
        names = {
            path.name,
            *(digest.removeprefix("sha256:") for digest in (record[0].blobs if record else ())),
        }
        moment = path.stat().st_mtime if record else 0
        used |= {name: max(moment, used.get(name, 0)) for name in names}
        is_base = bool(record) and path.parent.name == "bases"
        of_bases |= names if is_base else set()
        yield _Entry(is_base, moment, path, _size(path))
    for path in (
        *own("blobs/sha256", _HASH, lambda path: path.stat().st_mtime == blob_time),
        *own("unpacked", "[0-9a-f]{32}", Path.is_dir),
    ):
        yield _Entry(path.name in of_bases, used.get(path.name, 0), path, _size(path))
    # rattler keeps a lock file beside each package that it has unpacked.
    packages = [
        *own("conda", ".+", lambda path: (path / "info/index.json").exists() and _lock(path).exists())
    ]
    for path in (
        *own("downloads", _HASH, lambda path: path.is_dir() and len(list(path.iterdir())) <= 1),
        *own("tools", ".+-[0-9a-f]{12}", lambda path: (path / "conda-meta").is_dir()),
        *own("tools", "qemu-.+", lambda path: (path / "rule").is_file()),
        *packages,
    ):
        moment = max((each.lstat().st_mtime for each in path.glob("*")), default=0)
        for each in (path, _lock(path)) if path in packages else (path,):
            yield _Entry(False, moment, each, _size(each))


def _lock(package: Path) -> Path:
    return package.with_name(f"{package.name}.lock")


def _is_record(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.fullmatch(_HASH.encode() + b"[ \n]", file.read(65)))


def _size(path: Path) -> int:
    size = path.lstat().st_blocks * 512
    for folder, subfolders, files in os.walk(path):
        size += sum(os.lstat(f"{folder}/{name}").st_blocks * 512 for name in subfolders + files)
    return size


def _remove(cache: Cache, path: Path) -> None:
    """A folder is renamed first, so that an interrupted prune leaves no part of it in place."""
    if path.is_dir():
        shutil.rmtree(path.rename(cache.folder(SCRATCH) / os.urandom(8).hex()))
    else:
        path.unlink()
