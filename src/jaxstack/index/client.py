"""A client for the simple repository API, on pip's session: its certificates, proxies, logins and retries."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any, BinaryIO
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
AS_STORED = {"Accept-Encoding": "identity"}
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

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")


_Entry = dict[str, Any]
"""A line of an index's page: the fields of a File, without its version and source."""


class Index:
    """All sources of packages: the project's, over uv's settings, over pip's. Threads may share it."""

    public = PyPI.simple_url

    def __init__(self, project: Sources, *, retries: bool = True) -> None:
        command: Any = create_command("download")
        try:
            options, _ = command.parse_args(["--no-input", "--no-cache-dir"])
        except (PipError, SystemExit) as error:
            raise InputError(f"cannot read pip's settings: {error}") from None
        from_pip = Sources(options.index_url, (), tuple(options.extra_index_urls), tuple(options.find_links))
        user = settings.read_uv_settings().over(replace(from_pip, no_index=options.no_index))
        if user.no_index:
            user = replace(user, default=None, first=(), extra=())
        project = _expand_variables(project)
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
        logins = [urls.expand(each) for each in merged.logins if _has_its_variables(each)]
        self.session.update_index_urls([*filter(None, known), *logins])
        self._once = memory.current().once

    @cached_property
    def _tied_locations(self) -> Mapping[str, list[str]]:
        tied: dict[str, list[str]] = {}
        locked = [each for path in self.sources.locks for each in lockfiles.list_locations(path, self.public)]
        for name, location in (*locked, *self.sources.explicit):
            if location not in tied.setdefault(name, []):
                tied[name].append(location)
        return tied

    def tied_locations(self, name: str) -> list[str] | None:
        """The only places that `name` may come from, if a lock or [tool.uv.sources] names them."""
        if (locations := self._tied_locations.get(name, [""])) == [""]:
            return None
        return [each or self.sources.default or "" for each in locations]

    def list_files(self, name: str) -> list[File]:
        """All that any source offers under `name`. A refusal matters only if no source has the package."""
        sources = self.sources
        indexes = [*sources.first, sources.default, *sources.extra, *self.fallback]
        tied = self.tied_locations(name)
        files = [] if tied else [file for link in sources.find_links for file in self.list_links(link, name)]
        refusal = None
        for location in filter(None, tied or indexes):
            try:
                files += self.list_index(location, name)
            except RefusedError as error:
                refusal = error
        if refusal and not files:
            raise refusal
        return files

    def list_index(self, index: str, name: str) -> list[File]:
        """What one index offers under `name`. A folder of files, or a single file's URL, will do too."""

        def read() -> list[File]:
            url, is_file, sha256 = index.partition("#sha256=")
            if is_file:
                entry = {"filename": unquote(urlsplit(url).path).rpartition("/")[2], "url": url}
                return _select_files(name, [{**entry, "sha256": sha256 or None}], index)
            if _is_folder(index) and not Path(Link(_to_url(index)).file_path, name).is_dir():
                return self.list_links(index, name)
            try:
                return _select_files(name, self._read_page(f"{index.rstrip('/')}/{name}/", name), index)
            except _MissingError:
                return []

        return self._once(("index", index, name), read)

    def list_links(self, location: str, name: str) -> list[File]:
        """What one `--find-links` offers under `name`."""

        def read() -> list[_Entry]:
            link = Link(_to_url(location))
            if _is_folder(location):
                paths = sorted(Path(link.file_path).iterdir())
                return [{"filename": path.name, "url": path.as_uri()} for path in paths]
            if link.is_file and not Path(link.file_path).exists():
                return []
            if link.filename.endswith((".whl", ".tar.gz", ".zip")):
                return [_parse_link(link)]
            return self._read_page(link.url, "a --find-links page")

        return _select_files(name, self._once(("links", location), read), location)

    def accepts_login(self, index: str) -> bool:
        """Whether the index's 403 is about one package only. A bucket answers so for a name that it lacks."""

        def ask() -> bool:
            for path in ("pip/", ""):
                try:
                    with self.get(f"{index.rstrip('/')}/{path}", "its front page"):
                        return True
                except _MissingError:
                    return True
                except RefusedError:
                    continue
            return False

        return self._once(("login", index), ask)

    def fetch_size(self, file: File) -> int:
        if file.size is not None:
            return file.size
        with self.get(file.url, file.filename) as response:
            length = response.headers.get("Content-Length")
            return int(length) if length else sum(map(len, response.raw.stream(decode_content=False)))

    def download(self, url: str, what: str, into: BinaryIO, advance: Advance, size: int = 0) -> str:
        """Fetch a file, again from the start if the connection breaks, and return its SHA-256."""
        for attempt in range(ATTEMPTS):
            digest = hashlib.sha256()
            advance(-into.tell())
            into.seek(0)
            into.truncate()
            chunks = ranges.read_chunks(lambda headers: self.get(url, what, AS_STORED | headers), what, size)
            with closing(chunks):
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

    def _read_page(self, location: str, what: str) -> list[_Entry]:
        url = _to_url(location)
        if url.startswith("file:") and location.endswith("/"):
            url = url.rstrip("/") + "/index.html"
        with self.get(url, what, {"Accept": _ACCEPT}) as response:
            kind = response.headers.get("Content-Type", "")
            try:
                if "json" in kind:  # pip's Link has no size, and is slow to make for thousands of files
                    entries = json.loads(response.content)["files"]
                    return [_parse_json_entry(entry, response.url) for entry in entries]
                page = IndexContent(response.content, kind, "utf-8", response.url, cache_link_parsing=False)
                return [_parse_link(link) for link in parse_links(page)]
            except (ValueError, KeyError, TypeError, *_NETWORK_ERRORS) as error:
                raise JaxstackError(f"the package index gave no readable page for {what}: {error}") from None

    @contextmanager
    def get(self, url: str, what: str, headers: dict[str, str] | None = None) -> Iterator[Any]:
        try:
            response = self.session.get(url, headers=headers or AS_STORED, stream=True)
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


def _expand_variables(sources: Sources) -> Sources:
    return replace(
        sources,
        default=sources.default and urls.expand(sources.default),
        first=tuple(map(urls.expand, sources.first)),
        extra=tuple(map(urls.expand, sources.extra)),
        find_links=tuple(map(urls.expand, sources.find_links)),
        explicit=tuple((name, urls.expand(url)) for name, url in sources.explicit),
    )


def _has_its_variables(text: str) -> bool:
    return all(name in os.environ for name in urls.VARIABLE.findall(text))


def _is_folder(location: str) -> bool:
    link = Link(_to_url(location))
    return link.is_file and Path(link.file_path).is_dir()


def _to_url(location: str) -> str:
    return location if "://" in location else Path(location).absolute().as_uri()


def _parse_json_entry(entry: dict[str, Any], page: str) -> _Entry:
    """https://packaging.python.org/specifications/simple-repository-api/#json-serialization"""
    url = entry["url"] if "://" in entry["url"] else urljoin(page, entry["url"])
    return {
        "filename": entry["filename"],
        "url": url.partition("#")[0],
        "sha256": entry["hashes"].get("sha256"),
        "size": entry.get("size"),
        "uploaded": datetime.fromisoformat(entry["upload-time"]) if entry.get("upload-time") else None,
        "yanked": bool(entry.get("yanked")),
        "requires_python": entry.get("requires-python"),
        "has_metadata": bool(entry.get("core-metadata")),
    }


def _parse_link(link: Link) -> _Entry:
    return {
        "filename": link.filename,
        "url": link.url_without_fragment,
        "sha256": link.hash if link.hash_name == "sha256" else None,
        "uploaded": link.upload_time,
        "yanked": link.is_yanked,
        "requires_python": link.requires_python,
        "has_metadata": link.metadata_file_data is not None,
    }


def _select_files(name: str, entries: list[_Entry], source: str) -> list[File]:
    """The entries that are wheels or source archives of the project `name`."""
    project = "[-_.]+".join(name.split("-"))
    pattern = re.compile(rf"(?i){project}-([^-]+?)(?:-.+-.+-.+\.whl|\.zip|\.tgz|\.tar\.(?:gz|bz2|xz))")
    files = []
    for entry in entries:
        match = "/" not in entry["filename"] and pattern.fullmatch(entry["filename"])
        if match and (version := _parse_version(match[1])):
            if (uploaded := entry.get("uploaded")) and not uploaded.tzinfo:
                entry = entry | {"uploaded": uploaded.replace(tzinfo=UTC)}
            files.append(File(**entry, version=version, source=source))
    return files


@cache
def _parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None
