"""The registry as the team's cache: records that this machine lacks come from published images."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from jaxstack.cache import Table, Trace
from jaxstack.cache.records import Notes
from jaxstack.errors import InputError
from jaxstack.host import parallel, progress
from jaxstack.matrix import Matrix
from jaxstack.oci.refusals import RegistryError
from jaxstack.oci.store import Store
from jaxstack.publish import destination
from jaxstack.publish.destination import Registry

if TYPE_CHECKING:
    from jaxstack.publish.signing import Signer
    from jaxstack.publish.sources import Source

T = TypeVar("T")
_UNSIGNED = "unsigned"


class TeamStore(Store):
    """Nothing is imported or asked until this machine lacks something."""

    def __init__(self, root: Path, matrix: Matrix, registry: Registry) -> None:
        super().__init__(root)
        self._matrix, self.registry = matrix, registry
        self._stack = ""
        self._tags: list[str] | None = None
        self._sources: dict[str, list[Source]] = {}
        self._vouched: dict[str, str | None] = {}
        self._said: set[str] = set()

    def focus(self, stack: str) -> None:
        """Begin a stack's build: its own images are searched first, as the repository now has them."""
        self._stack, self._tags, self._sources = stack, None, {}

    @cached_property
    def signer(self) -> "Signer | None":
        from jaxstack.publish.signing import Signer

        return Signer.open(self, self.registry.sign) if self.registry.sign else None

    def trusts(self, notes: Notes) -> bool:
        """False for a record that came from a registry, or was made from one, which may not be used now."""
        return all(
            self.registry.reuse and (not self.signer or source == self.signer.fingerprint)
            for source in notes.sources
        )

    def locate(self, digest: str) -> str | None:
        return super().locate(digest) if self.registry.reuse or digest in self._located else None

    def find(self, table: Table[T], key: str, usable: Callable[[T], bool] = lambda _: True) -> T | None:
        if (record := self.get(table, key, usable)) is None and table.shared:
            for offered, source in self.list_offers(table, key):
                if usable(offered):
                    return self.put(table, key, offered, Trace(sources={source}))
        return record

    def list_offers(self, table: Table[T], key: str) -> Iterator[tuple[T, str]]:
        """The published records under `key`, best first, each with who vouches for it."""
        # The likeliest image usually has it all. The others are read, side by side, only if it does not.
        for wave in (slice(1), slice(1, None)):
            for source in self._ask(partial(self._search, wave)) or []:
                if offer := self._ask(partial(self._take, source, table, key)):
                    yield offer

    @cached_property
    def _home(self) -> str | None:
        try:
            return destination.find(self, self._matrix, self.registry.name) if self.registry.reuse else None
        except InputError as error:
            progress.say(f"  nothing is reused from a registry: {error}")
            return None

    def _ask(self, work: Callable[[str], T]) -> T | None:
        """Do `work` on the team's repository, unless there is none or it has failed."""
        with self._lock:
            if (name := self._home) and self._reachable.get(name, True):
                try:
                    return work(name)
                except RegistryError as error:
                    self._give_up(name, error)
        return None

    def _search(self, wave: slice, name: str) -> list["Source"]:
        from jaxstack.publish import sources

        if self._tags is None:
            self._tags = sources.rank_tags(self.connect_briefly(name).list_tags(), self._stack)
            if not self._tags:
                self._say_once(f"  {name} has no images to reuse yet")
        if new := [tag for tag in self._tags[wave] if tag not in self._sources]:
            read = partial(sources.read, self.connect_briefly(name))
            with parallel.Pool(parallel.CONNECTIONS) as pool:
                self._sources |= zip(new, pool.each(read, new), strict=True)
        return [source for tag in self._tags[wave] for source in self._sources[tag]]

    def _take(self, source: "Source", table: Table[T], key: str, name: str) -> tuple[T, str] | None:
        record = source.read_record(self, table, key)
        if record is None or self._rejected.intersection(table.blobs(record)):
            return None
        if not (vouched := self._find_voucher(name, source)):
            return None
        self._say_once(f"  reusing parts of {name}:{source.tag}")
        for digest in table.blobs(record):
            self.note_location(digest, name)
        return record, vouched

    def _find_voucher(self, name: str, source: "Source") -> str | None:
        """The attachment names its image and its packs by digest, so its signature covers them all."""
        if not self.signer:
            return _UNSIGNED
        if source.attachment not in self._vouched:
            is_signed = self.signer.has_signed(f"{name}@{source.attachment}")
            self._vouched[source.attachment] = self.signer.fingerprint if is_signed else None
            if not is_signed:
                self._say_once(f"  not reusing {name}:{source.tag}, which this key has not signed")
        return self._vouched[source.attachment]

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            progress.say(message)
