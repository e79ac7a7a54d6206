"""Checking files against a project's lock. A pin holds none for a local file, and only SHA-256."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from jaxstack.cache import Cache, Table, key_of
from jaxstack.errors import InputError
from jaxstack.index import lockfiles
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Local
from jaxstack.readers.declared import Declared

if TYPE_CHECKING:
    from jaxstack.pins.artifacts import Downloads

_HASHES = Table("file-hashes-by-kind", str)


def check_local_pins(cache: Cache, declared: Declared, pins: Iterable[Pin]) -> None:
    """This runs with every command, so the project's lock is parsed only if a pin is a local file."""
    places = [declared.root / pin.origin.path for pin in pins if isinstance(pin.origin, Local)]
    paths = {Path(os.path.normpath(path.absolute())) for path in places if path.is_file()}
    for lock in declared.locks if paths else ():
        for file in lockfiles.list_files(lock.path):
            if file.path and file.path in paths:
                _check_file(cache, lock.path, file.path, [file])


def check_pin(downloads: "Downloads", lock: Path, pin: Pin, files: Iterable[lockfiles.LockedFile]) -> Pin:
    """Check the file of a package that no index serves, or that has no SHA-256 in the project's lock."""
    hashed = [file for file in files if file.hashes]
    is_on_index = not pin.origin and not any(file.path for file in hashed)
    if not hashed or (is_on_index and any(file.hashes.get("sha256") in pin.hashes for file in hashed)):
        return pin
    artifact = downloads.choose(pin)
    same = [file for file in hashed if file.filename == artifact.filename] or hashed
    path = next(filter(Path.is_file, filter(None, (file.path for file in same))), None)
    _check_file(downloads.cache, lock, path or downloads.fetch(pin, artifact), same)
    return replace(pin, hashes=(artifact.sha256,)) if is_on_index else pin


def _check_file(cache: Cache, lock: Path, path: Path, allowed: Iterable[lockfiles.LockedFile]) -> None:
    if not any(_has_hashes(cache, lock, path, file.hashes) for file in allowed):
        shown = path.name if path.is_relative_to(cache.root) else os.path.relpath(path)
        raise InputError(
            f"{shown} does not have the hash that {os.path.relpath(lock)} holds for it. Get the file that "
            "was locked, or lock the project again if this one is meant."
        )


def _has_hashes(cache: Cache, lock: Path, path: Path, hashes: Mapping[str, str]) -> bool:
    known = [kind for kind in hashes if kind in hashlib.algorithms_guaranteed and "shake" not in kind]
    if hashes and not known:
        raise InputError(
            f"{os.path.relpath(lock)} holds only a {min(hashes)} hash of {path.name}, which jaxstack cannot "
            "compute. Lock the project with sha256."
        )
    return all(_compute_hash(cache, path, kind) == hashes[kind] for kind in known)


def _compute_hash(cache: Cache, path: Path, kind: str) -> str:
    def compute() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, kind).hexdigest()

    status = path.stat()
    key = key_of(str(path), kind, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return cache.get_or_make(_HASHES, key, compute)
