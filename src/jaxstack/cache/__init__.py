"""The cache that all stacks share. An entry appears by rename, so it is either complete or absent."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, Self, TypeVar

from jaxstack.cache import records
from jaxstack.cache.records import Notes, Table, key_of
from jaxstack.errors import InputError
from jaxstack.host import atomic, progress

__all__ = ["Cache", "Table", "Trace", "key_of", "tracing"]

T = TypeVar("T")
_MARKER = "jaxstack-cache"
SCRATCH = "jaxstack-scratch"
"""The only folder that is deleted with all that it holds, so it has a name that no user would pick."""
_FOLDERS = ("blobs", "conda", "downloads", "locks", "records", "tools", "unpacked")
ENTRIES = (_MARKER, SCRATCH, *_FOLDERS)
"""What the cache keeps in its folder. The first marks the folder as a cache."""


@dataclass
class Trace:
    """The records that some work used, and the sources of those that came from a registry."""

    uses: set[str] = field(default_factory=set)
    sources: set[str] = field(default_factory=set)


_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def tracing() -> Iterator[Trace]:
    """Collect the records that the block uses, also in the threads that it starts."""
    token = _trace.set(trace := Trace())
    try:
        yield trace
    finally:
        _trace.reset(token)


def _note(table: Table[T], key: str, notes: Notes) -> None:
    if (trace := _trace.get()) and (table.shared or notes.uses or notes.sources):
        trace.uses.add(f"{table.name}/{key}")
        trace.sources.update(notes.sources)


def _any(_: object) -> bool:
    return True


class Cache:
    """This machine's records and working folders."""

    def __init__(self, root: Path) -> None:
        self.root: Final = root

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

    def record_path(self, name: str) -> Path:
        """The file of the record TABLE/KEY."""
        return self.root / "records" / name

    def get(self, table: Table[T], key: str, usable: Callable[[T], bool] = _any) -> T | None:
        """The record that this machine holds under `key`; None if it is absent, damaged or not `usable`."""
        if not (found := records.read(path := self.record_path(f"{table.name}/{key}"))):
            return None
        notes, text = found
        if not self.trusts(notes):
            return None
        if (record := self.decode(table, text)) is None or not usable(record):
            return None
        with suppress(FileNotFoundError):
            os.utime(path)
        _note(table, key, notes)
        return record

    def decode(self, table: Table[T], text: bytes) -> T | None:
        return table.decode(text)

    def trusts(self, notes: Notes) -> bool:
        """Whether a record may be used, given where its parts came from."""
        return True

    def find(self, table: Table[T], key: str, usable: Callable[[T], bool] = _any) -> T | None:
        """Like `get`, but a cache with a registry behind it also looks there."""
        return self.get(table, key, usable)

    def put(self, table: Table[T], key: str, record: T, made_from: Trace | None = None) -> T:
        trace = made_from or Trace()
        notes = Notes(list(table.blobs(record)), sorted(trace.uses), sorted(trace.sources), table.shared)
        atomic.write(self.folder("records") / table.name / key, records.pack(notes, table.encode(record)))
        _note(table, key, notes)
        return record

    def forget(self, table: Table[T], key: str) -> None:
        self.record_path(f"{table.name}/{key}").unlink(missing_ok=True)

    def get_or_make(
        self,
        table: Table[T],
        key: str,
        make: Callable[[], T],
        usable: Callable[[T], bool] = _any,
        *,
        ask_team: bool = True,
    ) -> T:
        """A `usable` record from the cache or the registry, or else a new one, which one process makes."""
        if (record := self.get(table, key, usable)) is None:
            with self.making(key_of(table.name, key)):
                if (record := (self.find if ask_team else self.get)(table, key, usable)) is None:
                    with tracing() as trace:
                        record = make()
                    self.put(table, key, record, trace)
        return record

    def list_used(self, names: Iterable[str]) -> dict[str, tuple[str, Notes]]:
        """The checksum and notes of these records, and of all that they were made from."""
        found: dict[str, tuple[str, Notes]] = {}
        pending = list(names)
        while pending:
            name = pending.pop()
            if name not in found and (heading := records.read_heading(self.record_path(name))):
                found[name] = heading
                pending += heading[1].uses
        return found

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private folder on the cache's file system, removed afterwards."""
        with tempfile.TemporaryDirectory(dir=self.folder(SCRATCH), ignore_cleanup_errors=True) as name:
            yield Path(name)

    @contextmanager
    def making(self, key: str) -> Iterator[None]:
        """Keep other threads and processes from making the same slow thing at the same time."""
        with (self.folder("locks") / key[:32]).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def in_use(self, *, alone: bool = False) -> Iterator[None]:
        """Hold the cache. Any number of builds share it; a process that deletes from it waits to be alone."""
        marker = self.root / _MARKER
        # The cache's files should not be mixed into folders that the user has, such as ~/data/downloads.
        taken = [name for name in _FOLDERS if (self.root / name).exists()]
        # CI may restore only some of the folders, without the marker.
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
                # The last process to leave deletes what killed processes left behind.
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(self.root / SCRATCH, ignore_errors=True)
