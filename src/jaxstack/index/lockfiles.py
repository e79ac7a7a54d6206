"""A project's own lock file as data, and where it says that each package's files are."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name

from jaxstack.errors import InputError
from jaxstack.index.settings import resolve_location

MAX_BYTES = 64 << 20
PYLOCK = re.compile(r"pylock(\.[^.]+)?\.toml")
# Each package's name, version and source are all that most uses of uv.lock need, and are quick to parse.
_UV_PACKAGE = re.compile(r"^\[\[package\]\]\n(?:(?:name|version|source) = .*\n)+", re.MULTILINE)


@dataclass(frozen=True)
class LockedFile:
    package: str
    filename: str
    hashes: dict[str, str]
    """By the algorithm's name in hashlib."""
    path: Path | None
    """Where it is, if it is on this machine."""


def read_toml(path: Path, *, whole: bool = False) -> dict[str, Any]:
    """Any TOML file of the project. The result is shared: do not change it."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} may be {MAX_BYTES >> 20} MiB at most.")
    try:
        return _parse(path.read_text("utf-8-sig"), path.name == "uv.lock" and not whole)
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


@lru_cache(maxsize=32)
def _parse(text: str, only_packages: bool) -> dict[str, Any]:
    return tomllib.loads("".join(_UV_PACKAGE.findall(text)) if only_packages else text)


def list_files(path: Path) -> Iterator[LockedFile]:
    """Every wheel and archive that a uv.lock, poetry.lock or pylock.toml lists."""
    data = read_toml(path, whole=True)
    for package in _list_packages(data):
        source = package.get("source") or {}
        place = source.get("path") or (source.get("url") if source.get("type") != "legacy" else None)
        files = [*package.get("wheels", ()), *filter(None, map(package.get, ("sdist", "archive")))]
        files += package.get("files") or data.get("metadata", {}).get("files", {}).get(package["name"], ())
        for file in files:
            # In uv.lock, a path in a folder that serves as an index starts from that folder.
            folder = path.parent / source.get("registry", "")
            url = resolve_location(file.get("path") or file.get("url") or place or "unknown://", folder)
            local = url if url.startswith("/") else unquote(urlsplit(url).path)
            yield LockedFile(
                canonicalize_name(package["name"]),
                file.get("file") or file.get("name") or local.rpartition("/")[2],
                _read_hashes(file),
                Path(local) if url.startswith(("/", "file:")) else None,
            )


def _list_packages(data: dict[str, Any]) -> Any:
    return data.get("package") or data.get("packages") or ()


def _read_hashes(file: dict[str, Any]) -> dict[str, str]:
    hashes = file.get("hashes") or dict([file["hash"].split(":", 1)] if "hash" in file else [])
    return {kind.lower(): value.lower() for kind, value in hashes.items()}


def list_locations(path: Path, public: str) -> Iterator[tuple[str, str]]:
    """Each package with an index, folder or file URL that holds it. "" stands for the user's own index.

    That is used in place of the `public` one, so that a lock works behind a mirror.
    """

    def locate_index(url: str) -> str:
        is_public = urlsplit(url).hostname == urlsplit(public).hostname
        return "" if is_public else resolve_location(url, path.parent)

    data = read_toml(path)
    for package in _list_packages(data):
        name, source = canonicalize_name(package["name"]), package.get("source") or {}
        if url := source.get("registry") or package.get("index"):
            yield name, locate_index(url)
        elif path.name == "poetry.lock":
            if source.get("type", "legacy") == "legacy":
                yield name, locate_index(source.get("url", public))
        elif not source:
            for file in (*package.get("wheels", ()), *([package["sdist"]] if "sdist" in package else ())):
                url = file.get("url") or Path(resolve_location(file["path"], path.parent)).as_uri()
                yield name, f"{url}#sha256={quote(file.get('hashes', {}).get('sha256', ''))}"
