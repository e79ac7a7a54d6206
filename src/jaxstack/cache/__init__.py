"""The cache that all stacks share. Entries appear by rename, so they are whole or absent."""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from jaxstack.errors import InputError
from jaxstack.host import atomic, progress

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")
_MARKER = "jaxstack-cache"
FOLDERS = ("blobs", "conda", "downloads", "locks", "records", "scratch", "tools", "unpacked")


def key_of(*parts: object) -> str:
    """A name for whatever is made from `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Table(Generic[T]):
    """One kind of record. A record that does not fit the type counts as absent."""

    name: str
    type: type[T]
    blobs: Callable[[T], Iterable[str]] = lambda record: ()
    """The digests of the blobs that a record refers to. `prune` keeps them as long as the record."""

    @cached_property
    def _adapter(self) -> "TypeAdapter[T]":
        from pydantic import TypeAdapter

        return TypeAdapter(self.type)

    def encode(self, record: T) -> bytes:
        text = self._adapter.dump_json(record)
        return hashlib.sha256(text).hexdigest().encode() + b"\n" + text

    def decode(self, content: bytes) -> T | None:
        checksum, _, text = content.partition(b"\n")
        with suppress(ValueError):
            if hashlib.sha256(text).hexdigest().encode() == checksum:
                return self._adapter.validate_json(text)
        return None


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

    def get(self, table: Table[T], key: str) -> T | None:
        """The record stored under `key`, or None if it is absent or damaged."""
        path = self.root / "records" / table.name / key
        try:
            os.utime(path)
            return table.decode(path.read_bytes())
        except FileNotFoundError:
            return None

    def put(self, table: Table[T], key: str, record: T) -> T:
        atomic.write(self.folder("records") / table.name / key, table.encode(record))
        return record

    def get_or_make(
        self, table: Table[T], key: str, make: Callable[[], T], usable: Callable[[T], bool] = lambda _: True
    ) -> T:
        """The stored record if it is `usable`, or else a new one, which only one process makes."""
        if (record := self.get(table, key)) is None or not usable(record):
            with self.making(key_of(table.name, key)):
                if (record := self.get(table, key)) is None or not usable(record):
                    record = self.put(table, key, make())
        return record

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private folder on the cache's file system, removed afterwards."""
        with tempfile.TemporaryDirectory(dir=self.folder("scratch"), ignore_cleanup_errors=True) as name:
            yield Path(name)

    @contextmanager
    def making(self, key: str) -> Iterator[None]:
        """Keep other threads and processes from making the same slow thing at the same time."""
        with (self.folder("locks") / key[:32]).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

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
