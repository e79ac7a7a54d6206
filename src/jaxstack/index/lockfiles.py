"""A project's own lock file as data, and where it says that each package's files are."""

import re
import tomllib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from packaging.utils import canonicalize_name

from jaxstack.errors import InputError
from jaxstack.index.settings import location

MAX_BYTES = 64 << 20
PYLOCK = re.compile(r"pylock(\.[^.]+)?\.toml")
# Of uv.lock, only each package's name, version and source are parsed here. uv itself reads the rest.
_UV_PACKAGE = re.compile(r"^\[\[package\]\]\n(?:(?:name|version|source) = .*\n)+", re.MULTILINE)


def toml(path: Path) -> dict[str, Any]:
    """Any TOML file of the project. The result is shared: do not change it."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} may be {MAX_BYTES >> 20} MiB at most.")
    try:
        return _parsed(path.read_text("utf-8-sig"), path.name == "uv.lock")
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


@lru_cache(maxsize=32)
def _parsed(text: str, is_uv_lock: bool) -> dict[str, Any]:
    return tomllib.loads("".join(_UV_PACKAGE.findall(text)) if is_uv_lock else text)


def locations(path: Path, public: str) -> Iterator[tuple[str, str]]:
    """Each package with an index, folder or file URL that holds it. "" stands for the user's own index.

    That is used in place of the `public` one, so that a lock works behind a mirror.
    """

    def of_index(url: str) -> str:
        return "" if urlsplit(url).hostname == urlsplit(public).hostname else location(url, path.parent)

    data = toml(path)
    for package in data.get("package") or data.get("packages") or ():
        name, source = canonicalize_name(package["name"]), package.get("source") or {}
        if url := source.get("registry") or package.get("index"):
            yield name, of_index(url)
        elif path.name == "poetry.lock":
            if source.get("type", "legacy") == "legacy":
                yield name, of_index(source.get("url", public))
        elif not source:
            for file in (*package.get("wheels", ()), *([package["sdist"]] if "sdist" in package else ())):
                url = file.get("url") or Path(location(file["path"], path.parent)).as_uri()
                yield name, f"{url}#sha256={quote(file.get('hashes', {}).get('sha256', ''))}"
