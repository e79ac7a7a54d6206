"""The cache that all stacks share. Entries appear by rename, so they are whole or absent."""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from jaxstack import atomic, progress
from jaxstack.errors import InputError

_MARKER = "jaxstack-cache"
FOLDERS = ("blobs", "conda", "downloads", "locks", "records", "scratch", "tools", "unpacked")


def key_of(*parts: object) -> str:
    """A name for whatever is made from `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def from_environment(cls) -> Self:
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        return cls(Path(os.environ.get("JAXSTACK_CACHE") or home / "jaxstack").expanduser().resolve())

    def folder(self, name: str) -> Path:
        path = self.root / name
        if not path.exists():
            self.root.mkdir(parents=True, exist_ok=True)
            (self.root / _MARKER).touch()
            path.mkdir(exist_ok=True)
        return path

    def recall(self, kind: str, key: str) -> Any:
        """The record stored under `key`, or None if it is absent or damaged."""
        path = self.root / "records" / kind / key
        try:
            checksum, _, text = path.read_bytes().partition(b"\n")
            os.utime(path)
        except FileNotFoundError:
            return None
        return json.loads(text) if hashlib.sha256(text).hexdigest().encode() == checksum else None

    def remember(self, kind: str, key: str, record: object) -> None:
        text = json.dumps(record).encode()
        checksum = hashlib.sha256(text).hexdigest().encode()
        atomic.write(self.folder("records") / kind / key, checksum + b"\n" + text)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private folder on the cache's file system, removed afterwards."""
        with tempfile.TemporaryDirectory(dir=self.folder("scratch"), ignore_cleanup_errors=True) as name:
            yield Path(name)

    def making(self, key: str) -> AbstractContextManager[object]:
        """Keep other threads and processes from making the same slow thing at the same time."""
        from filelock import FileLock

        return FileLock(self.folder("locks") / key[:32])

    @contextmanager
    def in_use(self, *, alone: bool = False) -> Iterator[None]:
        """Hold the cache. Any number of builds share it; whoever deletes from it waits to be alone."""
        marker = self.root / _MARKER
        # Sub-folders get emptied, so a folder such as ~/data must not be taken for a cache.
        taken = [name for name in FOLDERS if (self.root / name).exists()]
        # CI restores only some of the folders, without the marker.
        if taken and not marker.exists() and not (self.root / "records/bases").exists():
            raise InputError(
                f"{self.root} has a `{taken[0]}` that is not jaxstack's. Set JAXSTACK_CACHE elsewhere."
            )
        self.root.mkdir(parents=True, exist_ok=True)
        with marker.open("a") as lock:
            kind = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
            try:
                fcntl.flock(lock, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                progress.say("waiting for another jaxstack to finish with the cache")
                fcntl.flock(lock, kind)
            try:
                yield
            finally:
                # The last user out clears what killed processes left behind.
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(self.root / "scratch", ignore_errors=True)
