"""Where packages come from, by the project's files and by pip's and uv's usual settings."""

import os
import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jaxstack.errors import InputError
from jaxstack.index import urls


@dataclass(frozen=True)
class Sources:
    """Locations may hold `${VARIABLES}`."""

    default: str | None = None
    first: tuple[str, ...] = ()
    """Indexes under uv's rule: the first that has a package's name supplies it."""
    extra: tuple[str, ...] = ()
    """Indexes under pip's rule: the best file wins, be it here, in `default` or in `find_links`."""
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    best_match: bool = False
    """uv's `unsafe-best-match`: the best version wins in `first` too."""
    explicit: tuple[tuple[str, str], ...] = ()
    """Packages that are tied to one index, each with that index."""
    locks: tuple[Path, ...] = ()
    """The project's own lock files, which tie their packages to locations."""
    trusted_hosts: tuple[str, ...] = ()
    logins: tuple[str, ...] = ()
    """`scheme://user:password@host` for the URLs that are stored without a login."""

    def over(self, other: "Sources") -> "Sources":
        def concatenate(name: str) -> Any:
            return tuple(dict.fromkeys(getattr(self, name) + getattr(other, name)))

        lists = ("first", "extra", "find_links", "explicit", "locks", "trusted_hosts", "logins")
        return replace(
            self,
            default=self.default or other.default,
            no_index=self.no_index or other.no_index,
            best_match=self.best_match or other.best_match,
            **{name: concatenate(name) for name in lists},
        )

    def with_logins(self, text: str) -> str:
        """`text` ready for use, with its logins and variables filled in."""
        for login in self.logins:
            text = text.replace(urls.without_logins(login) + "/", login + "/")
        return urls.expand(text)


def read_uv_settings() -> Sources:
    """uv's index settings: its variables, over the user's uv.toml, over the system's."""
    env = os.environ
    first = [*env.get("UV_INDEX", "").split(), *env.get("UV_EXTRA_INDEX_URL", "").split()]
    default = env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL")
    sources = Sources(
        _parse_index(default) if default else None,
        tuple(map(_parse_index, first)),
        find_links=tuple(filter(None, env.get("UV_FIND_LINKS", "").split(","))),
        best_match=env.get("UV_INDEX_STRATEGY") == "unsafe-best-match",
    )
    user = Path(env.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "uv/uv.toml"
    chosen = env.get("UV_CONFIG_FILE")
    for path in [Path(chosen)] if chosen else [Path("uv.toml"), user, Path("/etc/uv/uv.toml")]:
        if path.is_file():
            try:
                sources = sources.over(read_uv_table(tomllib.loads(path.read_text("utf-8-sig")), path.parent))
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"{path}: cannot read uv's settings: {error}") from None
    return sources


def read_uv_table(table: dict[str, Any], folder: Path) -> Sources:
    """A uv.toml, or a pyproject.toml's [tool.uv]. Paths are read from `folder`."""
    default, links = table.get("index-url"), list(table.get("find-links", []))
    first: list[str] = []
    for index in table.get("index", []):
        if index.get("default"):
            default = read_index_url(index, folder)
        elif not index.get("explicit"):
            (links if index.get("format") == "flat" else first).append(read_index_url(index, folder))
    sources = Sources(
        default,
        (*first, *table.get("extra-index-url", [])),
        find_links=tuple(resolve_location(link, folder) for link in links),
        no_index=bool(table.get("no-index")),
        best_match=table.get("index-strategy") == "unsafe-best-match",
        trusted_hosts=tuple(table.get("allow-insecure-host", [])),
    )
    return read_uv_table(table["pip"], folder).over(sources) if "pip" in table else sources


def read_index_url(index: dict[str, Any], folder: Path) -> str:
    """An entry of uv's [[index]], with the login that uv's variables give for its name."""
    return add_login(resolve_location(index["url"], folder), f"UV_INDEX_{index.get('name', '')}")


def resolve_location(text: str, folder: Path) -> str:
    return text if "://" in text or text.startswith("${") else os.path.normpath(folder.absolute() / text)


def add_login(url: str, prefix: str) -> str:
    """With the values of PREFIX_USERNAME and PREFIX_PASSWORD, if either is set."""
    names = [re.sub(r"\W", "_", f"{prefix}_{part}").upper() for part in ("USERNAME", "PASSWORD")]
    user, password = (quote(os.environ.get(name, ""), safe="") for name in names)
    return urls.without_logins(url).replace("://", f"://{user}:{password}@", 1) if user or password else url


def _parse_index(setting: str) -> str:
    """uv takes `URL` or `NAME=URL`."""
    match = re.fullmatch(r"([\w.-]+)=(.+)", setting)
    return add_login(match[2], f"UV_INDEX_{match[1]}") if match else setting
