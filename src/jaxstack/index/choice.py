"""Each package's origin: the one source that pip would take it from, or uv under uv's settings.

A resolver is shown `page(name)`, and `record_pick` is told what it picked, until no page changes. A package
that several sources offer is first shown with all of them and no dates, so a date never picks the source.
"""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from packaging.specifiers import SpecifierSet
from packaging.utils import BuildTag
from packaging.version import Version

from jaxstack.cache import Cache, Table, key_of
from jaxstack.errors import InputError
from jaxstack.index.client import File, Index, LoginError, RefusedError
from jaxstack.index.formats import Formats

_HASHES = Table("index-hashes", str)
_ARE_COPIES = Table("index-copies", bool)
Offers = dict[str, list[File]]
"""By source. Between equal files, a later source wins."""


@dataclass(frozen=True)
class Rules:
    preference: Callable[[str], tuple[int, BuildTag] | None]
    cutoff: Callable[[str], datetime | None]
    formats: Formats = field(default_factory=Formats)
    hashes: Mapping[str, tuple[SpecifierSet, Collection[str]]] = field(default_factory=dict)
    """For a package with `--hash`: the versions that its line allows, and those hashes."""
    of_stack: Collection[str] | None = None
    """The packages that may come from the index's `fallback`; None for any."""


class Chooser:
    def __init__(self, cache: Cache, index: Index, rules: Rules, *, shows_all: bool = False) -> None:
        self.cache, self.index, self.rules = cache, index, rules
        self.shows_all = shows_all or bool(index.fallback) or not index.sources.default
        """False lets the resolver read the default index itself, for the packages that only it offers."""
        self._pages: dict[str, list[File] | None] = {}
        self._origins: dict[str, str] = {}
        self._undecided: set[str] = set()
        self._hashes: dict[str, str] = {}
        self._mirrors: set[tuple[str, str]] = set()
        self._needs_source: set[str] = set()
        self._dated_files: dict[tuple[str, str], dict[str, File]] = {}

    def page(self, name: str) -> list[File] | None:
        """The files to show, each with the date that counts for it. None leaves it to the default index."""
        if name not in self._pages:
            self._pages[name] = self._make_page(name)
        return self._pages[name]

    def is_undecided(self, name: str) -> bool:
        return self.page(name) is not None and name in self._undecided

    def is_private(self, name: str) -> bool:
        """Whether its origin is another than the user's default index."""
        usual = (*self.index.fallback[-1:], self.index.sources.default)[0]
        return self._origins.get(name, usual) != usual

    def show_all(self) -> bool:
        """Leave no package to the default index from now on. Returns whether that is a change."""
        changed, self.shows_all = not self.shows_all, True
        self._pages = {name: page for name, page in self._pages.items() if page is not None}
        return changed

    def allow_source(self, names: Collection[str]) -> bool:
        """Under `--prefer-binary`, show these packages' source archives too. Returns whether any is new."""
        new = {name for name in names if self._pages.get(name)} - self._needs_source
        self._needs_source |= new
        for name in new:
            del self._pages[name]
        return bool(new) and self.rules.formats.prefer_binary

    def record_pick(self, name: str, version: Version) -> bool:
        """Note the resolver's pick. Returns whether the page has changed, so that it must pick again."""
        if (page := self.page(name)) is None:
            return False
        picked = self._pick_best([file for file in page if file.version == version])
        self._hashes[picked.url] = self.sha256(picked)
        if copy := self._find_copy(name, picked):
            self._mirrors.add((name, picked.source))
        del self._pages[name]
        if name not in self._undecided:
            return not self.files(name, version)
        # A copy of an index's file, such as in a folder of downloads, is no origin of its own.
        original = copy if copy and copy.source in self._list_offers(name) else picked
        self._origins[name] = original.source
        self._undecided.remove(name)
        return True

    def files(self, name: str, version: Version) -> list[File]:
        """The version's files in its origin that the date allows."""
        cutoff = self.rules.cutoff(name)
        files = [file for file in self.page(name) or () if file.version == version]
        files = [file for file in files if not (cutoff and file.uploaded and file.uploaded >= cutoff)]
        return files if any(map(self._fits, files)) else []

    def sha256(self, file: File) -> str:
        if known := file.sha256 or self._hashes.get(file.url):
            return known
        if not (path := file.path):
            with self.cache.scratch() as scratch, (scratch / "file").open("wb") as partial:
                self._hashes[file.url] = self.index.download(file.url, file.filename, partial, lambda _: None)
            return self._hashes[file.url]

        def read() -> str:
            with path.open("rb") as content:
                return hashlib.file_digest(content, "sha256").hexdigest()

        status = path.stat()
        stamp = key_of(str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return self.cache.get_or_make(_HASHES, stamp, read)

    def _make_page(self, name: str) -> list[File] | None:
        if not self.shows_all and self._is_left_to_default(name):
            return None
        files = self._choose_files(name)
        if self.rules.formats.prefer_binary and name not in self._needs_source:
            with_wheel = {file.version for file in files if file.is_wheel and self._fits(file)}
            files = [file for file in files if file.version in with_wheel] or files
        return files

    def _choose_files(self, name: str) -> list[File]:
        """The files of the package's origin. While that is undecided, those of all sources, with no dates."""
        offered = self._list_offers(name)
        offers = {source: self._filter_permitted(name, files) for source, files in offered.items()}
        fitting = [source for source, files in offers.items() if any(map(self._fits, files))]
        if name in self.rules.hashes and not fitting and any(offered.values()):
            raise InputError(f"no file of {name} for this image has a hash that its `--hash` allows.")
        if name not in self._origins and len(fitting) > 1:
            self._undecided.add(name)
            return [replace(file, uploaded=None) for file in self._merge_offers(offers)]
        if not offers:
            return []
        origin = self._origins.setdefault(name, (fitting or list(offers))[0])
        return [self._add_date(name, file) for file in offers.get(origin, ())]

    def _is_left_to_default(self, name: str) -> bool:
        formats, sources = self.rules.formats, self.index.sources
        is_plain = formats.allows(name, wheel=True) and formats.allows(name, wheel=False)
        if name in self.rules.hashes or formats.prefer_binary or not is_plain:
            return False
        if self.index.tied_locations(name) or any(self._list_index(index, name) for index in sources.first):
            return False
        others = [file for link in sources.find_links for file in self.index.list_links(link, name)]
        others += [file for index in sources.extra for file in self._list_index(index, name)]
        return self._are_copies(name, list(filter(self._fits, others)))

    def _are_copies(self, name: str, files: Sequence[File]) -> bool:
        """Whether the default index has these very files. That stays true, so a yes is cached."""
        if not files:
            return True
        if not all(file.sha256 or file.path for file in files):
            return False
        key = key_of(self.index.sources.default, sorted({self.sha256(file) for file in files}))
        copies = self.cache.get(_ARE_COPIES, key) or all(self._find_copy(name, file) for file in files)
        return copies and self.cache.put(_ARE_COPIES, key, True)

    def _list_offers(self, name: str) -> Offers:
        """The sources that compete for `name`, in pip's order."""
        index = self.index
        if tied := index.tied_locations(name):
            files = [file for location in tied for file in index.list_index(location, name)]
            return {tied[0]: [replace(file, source=tied[0]) for file in files]}
        offers = {link: index.list_links(link, name) for link in index.sources.find_links}
        offers |= self._ask_indexes(name)
        if not any(offers.values()) and (self.rules.of_stack is None or name in self.rules.of_stack):
            return self._ask_in_turn(index.fallback, name)
        return {source: files for source, files in offers.items() if files}

    def _ask_indexes(self, name: str) -> Offers:
        sources = self.index.sources
        indexes = [*filter(None, [sources.default]), *sources.extra]
        if sources.best_match:
            indexes += reversed(sources.first)
        elif offer := self._ask_in_turn(sources.first, name):
            return offer
        return {index: self._list_index(index, name) for index in indexes}

    def _ask_in_turn(self, indexes: Sequence[str], name: str) -> Offers:
        """The offer of the first index that has the package."""
        return next(({index: files} for index in indexes if (files := self._list_index(index, name))), {})

    def _list_index(self, index: str, name: str) -> list[File]:
        """An index that refuses the login might hold the package, so no other may stand in for it."""
        try:
            return self.index.list_index(index, name)
        except RefusedError as error:
            if isinstance(error, LoginError) or not self.index.accepts_login(index):
                raise
            return []

    def _filter_permitted(self, name: str, files: Sequence[File]) -> list[File]:
        files = [file for file in files if self.rules.formats.allows(name, wheel=file.is_wheel)]
        if name not in self.rules.hashes:
            return files
        versions, hashes = self.rules.hashes[name]
        files = [file for file in files if versions.contains(file.version, prereleases=True)]
        return [file for file in files if (file.sha256 or self._fits(file)) and self.sha256(file) in hashes]

    def _merge_offers(self, offers: Offers) -> list[File]:
        """Each version's files, from the source whose file would be installed."""
        by_version: dict[Version, list[File]] = {}
        for file in (file for files in offers.values() for file in files if self._fits(file)):
            by_version.setdefault(file.version, []).append(file)
        merged = []
        for files in by_version.values():
            # uv does not look for a better wheel once an index has the version.
            source = files[-1].source if self.index.sources.best_match else self._pick_best(files).source
            merged += [file for file in files if file.source == source]
        return merged

    def _pick_best(self, files: Sequence[File]) -> File:
        fitting = [file for file in reversed(files) if self._fits(file)]
        return max(fitting, key=lambda file: (not file.yanked, self.rules.preference(file.filename)))

    def _add_date(self, name: str, file: File) -> File:
        file = replace(file, sha256=file.sha256 or self._hashes.get(file.url))
        copy = None if file.uploaded else self._find_copy(name, file)
        return replace(file, uploaded=copy.uploaded) if copy else file

    def _find_copy(self, name: str, file: File) -> File | None:
        """The same file on another index that gives its date.

        A remote file with no stated hash counts as private, until one from its source proves to be a copy.
        """
        sources = self.index.sources
        others = [sources.default, *self.index.fallback, *(() if file.uploaded else sources.extra)]
        for other in (each for each in others if each and each != file.source):
            if copy := self._list_dated(other, name).get(file.filename):
                if file.sha256 or file.url in self._hashes or file.path:
                    if copy.sha256 == self.sha256(file):
                        return copy
                elif (name, file.source) in self._mirrors:
                    return copy
        return None

    def _list_dated(self, index: str, name: str) -> dict[str, File]:
        if (index, name) not in self._dated_files:
            files = self._list_index(index, name)
            self._dated_files[index, name] = {file.filename: file for file in files if file.uploaded}
        return self._dated_files[index, name]

    def _fits(self, file: File) -> bool:
        return self.rules.preference(file.filename) is not None
