"""Where packages come from, by the project's files and by pip's and uv's usual settings."""

import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jaxstack.errors import InputError


@dataclass(frozen=True)
class Sources:
    default: str | None = None
    extra: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    best_match: bool = False
    """pip's rule: take the best version on any index. uv's is to stay with the first that has the name."""
    logins: tuple[str, ...] = ()
    """`scheme://user:password@host` of the requirements' own URLs, which are stored without them."""

    def over(self, other: "Sources") -> "Sources":
        return Sources(
            self.default or other.default,
            tuple(dict.fromkeys(self.extra + other.extra)),
            tuple(dict.fromkeys(self.find_links + other.find_links)),
            self.best_match or other.best_match,
            self.logins + other.logins,
        )

    @property
    def indexes(self) -> tuple[str, ...]:
        return (*self.extra, self.default) if self.default else self.extra

    def with_logins(self, text: str) -> str:
        for login in self.logins:
            text = text.replace(without_logins(login) + "/", login + "/")
        return text


LOGIN = re.compile(r"(https?://)[^/\s]+@([^/\s]+)")


def without_logins(text: str) -> str:
    return LOGIN.sub(r"\1\2", text)


def of_uv() -> Sources:
    """uv's index settings: its variables, over the user's uv.toml, over the system's."""
    env = os.environ
    extra = [*env.get("UV_INDEX", "").split(), *env.get("UV_EXTRA_INDEX_URL", "").split()]
    default = env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL")
    sources = Sources(
        _named(default) if default else None,
        tuple(map(_named, extra)),
        tuple(filter(None, env.get("UV_FIND_LINKS", "").split(","))),
        env.get("UV_INDEX_STRATEGY") == "unsafe-best-match",
    )
    user = Path(env.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "uv/uv.toml"
    chosen = env.get("UV_CONFIG_FILE")
    for path in [Path(chosen)] if chosen else [Path("uv.toml"), user, Path("/etc/uv/uv.toml")]:
        if path.is_file():
            try:
                table = tomllib.loads(path.read_text("utf-8-sig"))
                sources = sources.over(_of_table(table.get("pip", {}))).over(_of_table(table))
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"{path}: cannot read uv's settings: {error}") from None
    return sources


def _of_table(table: dict[str, Any]) -> Sources:
    default, extra = table.get("index-url"), list(table.get("extra-index-url", []))
    for index in table.get("index", []):
        url = _with_login(index.get("name", ""), index["url"])
        if index.get("default"):
            default = url
        elif not index.get("explicit"):
            extra.append(url)
    best_match = table.get("index-strategy") == "unsafe-best-match"
    return Sources(default, tuple(extra), tuple(table.get("find-links", [])), best_match)


def _named(setting: str) -> str:
    """uv takes `URL` or `NAME=URL`."""
    match = re.fullmatch(r"([\w.-]+)=(.+)", setting)
    return _with_login(match[1], match[2]) if match else setting


def _with_login(name: str, url: str) -> str:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user, password = (
        quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")
    )
    return url.replace("://", f"://{user}:{password}@", 1) if user or password else url
