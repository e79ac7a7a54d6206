"""A client for the simple repository API, on pip's session: its certificates, proxies, logins and retries."""

import hashlib
import json
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import urljoin

from packaging.version import InvalidVersion, Version
from pip._internal.commands import create_command
from pip._internal.exceptions import PipError
from pip._internal.index.collector import IndexContent, parse_links
from pip._internal.models.link import Link
from pip._vendor.requests import RequestException
from pip._vendor.urllib3.exceptions import HTTPError

from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import parallel, process
from jaxstack.host.progress import Advance
from jaxstack.index import settings
from jaxstack.index.settings import Sources

ATTEMPTS = 4
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01"
_NETWORK_ERRORS = (RequestException, HTTPError, PipError)


class RefusedError(JaxstackError):
    """The index answered 401 or 403."""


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
    index: str | None = None
    """None if it was found through `--find-links`."""


class _Entry(NamedTuple):
    """A line of an index's page."""

    filename: str
    url: str
    sha256: str | None = None
    size: int | None = None
    uploaded: datetime | None = None
    yanked: bool = False


class Index:
    def __init__(self, project: Sources) -> None:
        command: Any = create_command("download")
        try:
            options, _ = command.parse_args(["--no-input", "--no-cache-dir"])
        except (PipError, SystemExit) as error:
            raise InputError(f"cannot read pip's settings: {error}") from None
        extra = () if options.no_index else tuple(options.extra_index_urls)
        default = None if options.no_index else options.index_url
        of_pip = Sources(default, extra, tuple(options.find_links), best_match=bool(extra))
        self.sources = project.over(settings.of_uv()).over(of_pip)
        options.cert = options.cert or os.environ.get("SSL_CERT_FILE")
        self._options = options
        self.session = command._build_session(options)
        self.session.update_index_urls(
            [*self.sources.indexes, *self.sources.find_links, *self.sources.logins]
        )
        self._files: dict[str, list[File]] = {}
        self._reading_links = threading.Lock()

    def dated_sources(self) -> Sources:
        """The indexes, less those whose pages have so far given files but never an upload time.

        pip ignores the date on such an index, and uv lets it hide the same version on any other.
        """
        files = [file for listed in list(self._files.values()) for file in listed]
        undated = {file.index for file in files} - {file.index for file in files if file.uploaded}
        kept = tuple(url for url in self.sources.indexes if url not in undated)
        return replace(self.sources, default=kept[-1] if kept else None, extra=kept[:-1], find_links=())

    def resolver_environment(self, sources: Sources) -> dict[str, str]:
        """`sources` for uv and pip, with none of their settings that would change a resolution."""
        options = self._options
        extra = " ".join(sources.extra)
        own = {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": sources.default,
            "PIP_EXTRA_INDEX_URL": extra,
            "PIP_NO_INPUT": "1",
            "PIP_CERT": options.cert,
            "PIP_CLIENT_CERT": options.client_cert,
            "PIP_TRUSTED_HOST": " ".join(options.trusted_hosts),
            "UV_NO_CONFIG": "1",
            "UV_DEFAULT_INDEX": sources.default,
            "UV_INDEX": extra,
            "UV_INDEX_STRATEGY": "unsafe-best-match" if sources.best_match else None,
            "UV_INSECURE_HOST": " ".join(options.trusted_hosts),
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_SYSTEM_CERTS": "1",
            "SSL_CERT_FILE": options.cert,
            "SSL_CLIENT_CERT": options.client_cert,
            "HTTP_PROXY": options.proxy,
            "HTTPS_PROXY": options.proxy,
            "GIT_TERMINAL_PROMPT": "0",
            "NO_COLOR": "1",
        }
        kept = (
            "UV_CACHE_DIR",
            "UV_HTTP_TIMEOUT",
            "UV_HTTP_RETRIES",
            "UV_KEYRING_PROVIDER",
            "UV_INSECURE_HOST",
        )
        own |= {name: os.environ[name] for name in kept if name in os.environ}
        return process.environment_without("UV_", "PIP_") | {
            name: value for name, value in own.items() if value
        }

    def files(self, name: str) -> list[File]:
        """All that is offered under `name`. A refusal matters only if no other source has the package."""
        if name not in self._files:
            with self._reading_links:
                files = list(_files(name, self._flat_entries, None))
            failure = None
            for index in self.sources.indexes:
                try:
                    files += _files(name, self._page(f"{index.rstrip('/')}/{name}/", name), index)
                except _MissingError:
                    continue
                except JaxstackError as error:
                    failure = error
            if failure and not (files and isinstance(failure, RefusedError)):
                raise failure
            self._files[name] = files
        return self._files[name]

    def size(self, file: File) -> int:
        if file.size is not None:
            return file.size
        with self._get(file.url, file.filename) as response:
            length = response.headers.get("Content-Length")
            return int(length) if length else sum(map(len, response.raw.stream(decode_content=False)))

    def download(self, url: str, what: str, into: BinaryIO, advance: Advance) -> str:
        """Fetch a file, again from the start if the connection breaks, and return its SHA-256."""
        for attempt in range(ATTEMPTS):
            digest = hashlib.sha256()
            advance(-into.tell())
            into.seek(0)
            into.truncate()
            with self._get(url, what) as response:
                try:
                    while chunk := response.raw.read(1 << 20):
                        parallel.checkpoint()
                        digest.update(chunk)
                        into.write(chunk)
                        advance(len(chunk))
                except _NETWORK_ERRORS as error:
                    failure = error
                else:
                    return digest.hexdigest()
            time.sleep(attempt / 2)
        raise JaxstackError(f"the download of {what} broke off {ATTEMPTS} times: {failure}")

    @cached_property
    def _flat_entries(self) -> list[_Entry]:
        entries = []
        for location in self.sources.find_links:
            link = Link(_as_url(location))
            if link.is_file and Path(link.file_path).is_dir():
                entries += [
                    _Entry(path.name, path.as_uri()) for path in sorted(Path(link.file_path).iterdir())
                ]
            elif not link.is_file or Path(link.file_path).exists():
                entries += self._page(link.url, "a --find-links page")
        return entries

    def _page(self, location: str, what: str) -> list[_Entry]:
        url = _as_url(location)
        if url.startswith("file:") and location.endswith("/"):
            url = url.rstrip("/") + "/index.html"
        with self._get(url, what, {"Accept": _ACCEPT}) as response:
            kind = response.headers.get("Content-Type", "")
            try:
                if "json" in kind:  # pip's Link has no size, and is slow to make for thousands of files
                    return [_of_json(entry, response.url) for entry in json.loads(response.content)["files"]]
                page = IndexContent(response.content, kind, "utf-8", response.url, cache_link_parsing=False)
                return [_of_link(link) for link in parse_links(page)]
            except (ValueError, KeyError, TypeError, *_NETWORK_ERRORS) as error:
                raise JaxstackError(f"the package index gave no readable page for {what}: {error}") from None

    @contextmanager
    def _get(self, url: str, what: str, headers: dict[str, str] | None = None) -> Iterator[Any]:
        try:
            response = self.session.get(url, headers=headers or {"Accept-Encoding": "identity"}, stream=True)
        except _NETWORK_ERRORS as error:
            raise JaxstackError(f"cannot reach the package index for {what}: {error}") from None
        with response:
            status = f"HTTP {response.status_code} {response.reason}"
            if response.status_code == 401:
                raise RefusedError(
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


def _as_url(location: str) -> str:
    return location if "://" in location else Path(location).absolute().as_uri()


def _of_json(entry: dict[str, Any], page: str) -> _Entry:
    """https://packaging.python.org/specifications/simple-repository-api/#json-serialization"""
    url = entry["url"] if "://" in entry["url"] else urljoin(page, entry["url"])
    uploaded = datetime.fromisoformat(entry["upload-time"]) if entry.get("upload-time") else None
    sha256 = entry["hashes"].get("sha256")
    return _Entry(entry["filename"], url, sha256, entry.get("size"), uploaded, bool(entry.get("yanked")))


def _of_link(link: Link) -> _Entry:
    sha256 = link.hash if link.hash_name == "sha256" else None
    return _Entry(link.filename, link.url_without_fragment, sha256, None, link.upload_time, link.is_yanked)


def _files(name: str, entries: list[_Entry], index: str | None) -> Iterator[File]:
    """The entries that are wheels or source archives of the project `name`."""
    project = "[-_.]+".join(name.split("-"))
    pattern = re.compile(
        rf"{project}-([^-]+?)(?:-.+-.+-.+\.whl|\.zip|\.tgz|\.tar\.(?:gz|bz2|xz))", re.IGNORECASE
    )
    for filename, url, sha256, size, uploaded, yanked in entries:
        if "/" not in filename and (match := pattern.fullmatch(filename)) and (version := _version(match[1])):
            aware = uploaded.replace(tzinfo=UTC) if uploaded and not uploaded.tzinfo else uploaded
            yield File(filename, url, version, sha256, size, aware, yanked, index)


@cache
def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None
