"""A client for the simple repository API, on pip's session: its certificates, proxies, logins and retries."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from packaging.version import InvalidVersion, Version
from pip._internal.commands import create_command
from pip._internal.exceptions import PipError
from pip._internal.index.collector import IndexContent, parse_links
from pip._internal.models.index import PyPI
from pip._internal.models.link import Link
from pip._vendor.requests import RequestException
from pip._vendor.urllib3.exceptions import HTTPError

from jaxstack.errors import InputError, JaxstackError
from jaxstack.host.progress import Advance
from jaxstack.index import lockfiles, memory, ranges, settings, urls
from jaxstack.index.settings import Sources

ATTEMPTS = 4
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01"
_AS_STORED = {"Accept-Encoding": "identity"}
_NETWORK_ERRORS = (RequestException, HTTPError, PipError)


class RefusedError(JaxstackError):
    """The index answered 401 or 403."""


class LoginError(RefusedError):
    """The index answered 401."""


class _MissingError(JaxstackError):
    pass


@dataclass(frozen=True)
class File:
    filename: str
    url: str
    version: Version
    sha256: str | None = None
    size: int | None = None
    uploaded: datetime | None = None
    yanked: bool = False
    requires_python: str | None = None
    has_metadata: bool = False
    """Whether its METADATA is at its URL plus `.metadata`."""
    source: str = ""
    """The index, folder or page of links that offers it."""

    @property
    def path(self) -> Path | None:
        """Where it is, if it is on this machine."""
        return Path(Link(self.url).file_path) if self.url.startswith("file:") else None


class _Entry(NamedTuple):
    """A line of an index's page."""

    filename: str
    url: str
    sha256: str | None = None
    size: int | None = None
    uploaded: datetime | None = None
    yanked: bool = False
    requires_python: str | None = None
    has_metadata: bool = False


class Index:
    """All sources of packages: the project's, over uv's settings, over pip's. Threads may share it."""

    public = PyPI.simple_url

    def __init__(self, project: Sources, *, retries: bool = True) -> None:
        command: Any = create_command("download")
        try:
            options, _ = command.parse_args(["--no-input", "--no-cache-dir"])
        except (PipError, SystemExit) as error:
            raise InputError(f"cannot read pip's settings: {error}") from None
        of_pip = Sources(options.index_url, (), tuple(options.extra_index_urls), tuple(options.find_links))
        user = settings.of_uv().over(replace(of_pip, no_index=options.no_index))
        if user.no_index:
            user = replace(user, default=None, first=(), extra=())
        project = _expanded(project)
        merged = project.over(user)
        self.fallback: tuple[str, ...] = ()
        """What the project's `--index-url` or `--no-index` replaces. The stack's packages stay there."""
        if project.no_index:
            self.fallback = (*merged.first, *filter(None, [user.default]))
            merged = replace(merged, default=None, first=(), extra=())
        elif project.default and project.default != user.default:
            self.fallback = tuple(filter(None, [user.default]))
            merged = replace(merged, extra=project.extra)
        self.sources, self.options = merged, options
        options.cert = options.cert or os.environ.get("SSL_CERT_FILE")
        options.trusted_hosts = [*options.trusted_hosts, *merged.trusted_hosts]
        options.retries = options.retries if retries else 0
        self.session = command._build_session(options)
        known = [*merged.first, merged.default or "", *merged.extra, *merged.find_links, *self.fallback]
        known += [url for _, url in merged.explicit]
        logins = [urls.expand(each) for each in merged.logins if _is_set(each)]
        self.session.update_index_urls([*filter(None, known), *logins])
        self._once = memory.current().once

    @cached_property
    def _tied(self) -> Mapping[str, list[str]]:
        tied: dict[str, list[str]] = {}
        locked = [each for path in self.sources.locks for each in lockfiles.locations(path, self.public)]
        for name, location in (*locked, *self.sources.explicit):
            if location not in tied.setdefault(name, []):
                tied[name].append(location)
        return tied

    def tied(self, name: str) -> list[str] | None:
        """The only places that `name` may come from, if a lock or [tool.uv.sources] names them."""
        if (locations := self._tied.get(name, [""])) == [""]:
            return None
        return [each or self.sources.default or "" for each in locations]

    def files(self, name: str) -> list[File]:
        """All that any source offers under `name`. A refusal matters only if no source has the package."""
        sources = self.sources
        indexes = [*sources.first, sources.default, *sources.extra, *self.fallback]
        tied = self.tied(name)
        files = [] if tied else [file for link in sources.find_links for file in self.links(link, name)]
        refusal = None
        for location in filter(None, tied or indexes):
            try:
                files += self.listing(location, name)
            except RefusedError as error:
                refusal = error
        if refusal and not files:
            raise refusal
        return files

    def listing(self, index: str, name: str) -> list[File]:
        """What one index offers under `name`. A folder of files, or a single file's URL, will do too."""

        def read() -> list[File]:
            url, is_file, sha256 = index.partition("#sha256=")
            if is_file:
                entry = _Entry(unquote(urlsplit(url).path).rpartition("/")[2], url, sha256 or None)
                return list(_files(name, [entry], index))
            if _is_folder(index) and not Path(Link(_as_url(index)).file_path, name).is_dir():
                return self.links(index, name)
            try:
                return list(_files(name, self._page(f"{index.rstrip('/')}/{name}/", name), index))
            except _MissingError:
                return []

        return self._once(("index", index, name), read)

    def links(self, location: str, name: str) -> list[File]:
        """What one `--find-links` offers under `name`."""

        def read() -> list[_Entry]:
            link = Link(_as_url(location))
            if _is_folder(location):
                return [_Entry(path.name, path.as_uri()) for path in sorted(Path(link.file_path).iterdir())]
            if link.is_file and not Path(link.file_path).exists():
                return []
            if link.filename.endswith((".whl", ".tar.gz", ".zip")):
                return [_of_link(link)]
            return self._page(link.url, "a --find-links page")

        return list(_files(name, self._once(("links", location), read), location))

    def accepts_login(self, index: str) -> bool:
        """Whether the index's 403 is about one package only. A bucket answers so for a name that it lacks."""

        def ask() -> bool:
            for path in ("pip/", ""):
                try:
                    with self.get(f"{index.rstrip('/')}/{path}", "its front page"):
                        return True
                except (RefusedError, _MissingError) as error:
                    if isinstance(error, _MissingError):
                        return True
            return False

        return self._once(("login", index), ask)

    def size(self, file: File) -> int:
        if file.size is not None:
            return file.size
        with self.get(file.url, file.filename) as response:
            length = response.headers.get("Content-Length")
            return int(length) if length else sum(map(len, response.raw.stream(decode_content=False)))

    def download(self, url: str, what: str, into: BinaryIO, advance: Advance, size: int = 0) -> str:
        """Fetch a file, again from the start if the connection breaks, and return its SHA-256."""

        def get(headers: dict[str, str]) -> AbstractContextManager[Any]:
            return self.get(url, what, _AS_STORED | headers)

        for attempt in range(ATTEMPTS):
            digest = hashlib.sha256()
            advance(-into.tell())
            into.seek(0)
            into.truncate()
            with closing(ranges.chunks(get, what, size)) as chunks:
                try:
                    for chunk in chunks:
                        digest.update(chunk)
                        into.write(chunk)
                        advance(len(chunk))
                except _NETWORK_ERRORS as error:
                    failure = error
                else:
                    return digest.hexdigest()
            time.sleep(attempt / 2)
        raise JaxstackError(f"the download of {what} broke off {ATTEMPTS} times: {failure}")

    def _page(self, location: str, what: str) -> list[_Entry]:
        url = _as_url(location)
        if url.startswith("file:") and location.endswith("/"):
            url = url.rstrip("/") + "/index.html"
        with self.get(url, what, {"Accept": _ACCEPT}) as response:
            kind = response.headers.get("Content-Type", "")
            try:
                if "json" in kind:  # pip's Link has no size, and is slow to make for thousands of files
                    return [_of_json(entry, response.url) for entry in json.loads(response.content)["files"]]
                page = IndexContent(response.content, kind, "utf-8", response.url, cache_link_parsing=False)
                return [_of_link(link) for link in parse_links(page)]
            except (ValueError, KeyError, TypeError, *_NETWORK_ERRORS) as error:
                raise JaxstackError(f"the package index gave no readable page for {what}: {error}") from None

    @contextmanager
    def get(self, url: str, what: str, headers: dict[str, str] | None = None) -> Iterator[Any]:
        try:
            response = self.session.get(url, headers=headers or _AS_STORED, stream=True)
        except _NETWORK_ERRORS as error:
            raise JaxstackError(f"cannot reach the package index for {what}: {error}") from None
        with response:
            status = f"HTTP {response.status_code} {response.reason}"
            if response.status_code == 401:
                raise LoginError(
                    f"the package index wants a login for {what} ({status}). Put it in the index URL of "
                    "pip's or uv's settings, or in ~/.netrc."
                )
            if response.status_code == 403:
                raise RefusedError(
                    f"the package index refused {what} ({status}). Use an index that serves it, through "
                    "pip's or uv's settings."
                )
            if not response.ok:
                kind = _MissingError if response.status_code in (404, 410) else JaxstackError
                raise kind(f"the package index answered {status} for {what}.")
            yield response


def _expanded(sources: Sources) -> Sources:
    def each(locations: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(urls.expand, locations))

    return replace(
        sources,
        default=sources.default and urls.expand(sources.default),
        first=each(sources.first),
        extra=each(sources.extra),
        find_links=each(sources.find_links),
        explicit=tuple((name, urls.expand(url)) for name, url in sources.explicit),
    )


def _is_set(text: str) -> bool:
    return all(name in os.environ for name in urls.VARIABLE.findall(text))


def _is_folder(location: str) -> bool:
    link = Link(_as_url(location))
    return link.is_file and Path(link.file_path).is_dir()


def _as_url(location: str) -> str:
    return location if "://" in location else Path(location).absolute().as_uri()


def _of_json(entry: dict[str, Any], page: str) -> _Entry:
    """https://packaging.python.org/specifications/simple-repository-api/#json-serialization"""
    url = entry["url"] if "://" in entry["url"] else urljoin(page, entry["url"])
    uploaded = datetime.fromisoformat(entry["upload-time"]) if entry.get("upload-time") else None
    return _Entry(
        entry["filename"],
        url.partition("#")[0],
        entry["hashes"].get("sha256"),
        entry.get("size"),
        uploaded,
        bool(entry.get("yanked")),
        entry.get("requires-python"),
        bool(entry.get("core-metadata")),
    )


def _of_link(link: Link) -> _Entry:
    sha256 = link.hash if link.hash_name == "sha256" else None
    return _Entry(
        link.filename,
        link.url_without_fragment,
        sha256,
        None,
        link.upload_time,
        link.is_yanked,
        link.requires_python,
        link.metadata_file_data is not None,
    )


def _files(name: str, entries: list[_Entry], source: str) -> Iterator[File]:
    """The entries that are wheels or source archives of the project `name`."""
    project = "[-_.]+".join(name.split("-"))
    pattern = re.compile(
        rf"{project}-([^-]+?)(?:-.+-.+-.+\.whl|\.zip|\.tgz|\.tar\.(?:gz|bz2|xz))", re.IGNORECASE
    )
    for filename, url, sha256, size, uploaded, *rest in entries:
        if "/" not in filename and (match := pattern.fullmatch(filename)) and (version := _version(match[1])):
            aware = uploaded.replace(tzinfo=UTC) if uploaded and not uploaded.tzinfo else uploaded
            yield File(filename, url, version, sha256, size, aware, *rest, source)  # type: ignore[call-arg,arg-type]


@cache
def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None
