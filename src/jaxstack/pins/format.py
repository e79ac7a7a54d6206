"""requirements.txt as pip-tools writes it, under a header that says what it was made from."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN

from jaxstack.cache import key_of
from jaxstack.errors import InputError
from jaxstack.pins import origins
from jaxstack.pins.origins import Git, Origin

IN_IMAGE = "opt/jaxstack/requirements.txt"
"""Where an image holds its pins."""
_PIN = re.compile(
    rf"(?P<name>[A-Za-z0-9][\w.-]*)(\[[^\]]*\])?\s*(==\s*(?P<version>(?ix:{VERSION_PATTERN}))|@\s*(?P<url>\S+))"
    r"(\s*;[^\\]*?)?(?P<hashes>(\s+--hash=sha256:[0-9a-f]{64})*)"
)
_HEADER = re.compile(r"# (as_of|dates|inputs|settings|resolution|undated): (.*)")
_SSH_URL = re.compile(r"ssh://([^/@:\s]+)@([^@#\s]+)")
_RELOCK = "Correct the line, or run `jaxstack lock --upgrade` to write the lock again."


@dataclass(frozen=True)
class Pin:
    name: str
    version: str = ""
    """Empty if the pin has an `origin`."""
    origin: Origin | None = None
    """None for a package from an index."""
    hashes: tuple[str, ...] = ()
    via: tuple[str, ...] = field(default=(), compare=False)
    undated: bool = field(default=False, compare=False)
    """Whether its origin gives no upload time, so that `as_of` does not bound it."""
    private: bool = field(default=False, compare=False)
    """Whether the resolver took it from another source than the default index. This is not stored."""

    @property
    def requirement(self) -> str:
        return f"{self.name} @ {self.origin}" if self.origin else f"{self.name}=={self.version}"

    def __str__(self) -> str:
        return " \\\n    --hash=sha256:".join([self.requirement, *self.hashes]) + "\n"


@dataclass(frozen=True)
class Lock:
    pins: Mapping[str, Pin]
    as_of: str = ""
    dates: Mapping[str, str] = field(default_factory=dict)
    inputs: str = ""
    """A digest of all that the resolver was given. The lock is stale when it differs from today's."""
    settings: str | None = None
    """The same for the project's indexes and options. A lock from 0.2.0 has none."""
    resolution: str = "highest"

    @property
    def digest(self) -> str:
        """Of the versions alone, for the locks that follow this one."""
        return key_of([pin.requirement for pin in self.pins.values()])

    def bare(self) -> str:
        """The pins without comments, as an image holds them."""
        return "".join(map(str, self.pins.values()))

    def __str__(self) -> str:
        lines = ["# Written by `jaxstack lock` from requirements.in.\n", f"# as_of: {self.as_of}\n"]
        if self.dates:
            lines.append(f"# dates: {' '.join(map('='.join, sorted(self.dates.items())))}\n")
        lines.append(f"# inputs: {self.inputs}\n")
        if self.settings:
            lines.append(f"# settings: {self.settings}\n")
        if self.resolution != "highest":
            lines.append(f"# resolution: {self.resolution}\n")
        if undated := [pin.name for pin in self.pins.values() if pin.undated]:
            lines.append(f"# undated: {' '.join(undated)}\n")
        for pin in self.pins.values():
            lines.append(str(pin))
            if pin.via:
                lines.append(f"    # via {', '.join(pin.via)}\n")
        return "".join(lines)


def by_name(pins: Iterable[Pin]) -> dict[str, Pin]:
    return {pin.name: pin for pin in sorted(pins, key=lambda pin: pin.name)}


def restore_ssh_users(pins: Mapping[str, Pin], written: Iterable[str]) -> dict[str, Pin]:
    """Where a repository's URL lacks its user name, or has 0.3.0's `****`, take that of a `written` URL."""
    users = {place.removesuffix(".git"): user for user, place in _SSH_URL.findall(" ".join(written))}

    def restore(pin: Pin) -> Pin:
        if not isinstance(pin.origin, Git):
            return pin
        place = pin.origin.url.removeprefix("ssh://").removeprefix("****@")
        user = users.get(place.removesuffix(".git"))
        return replace(pin, origin=replace(pin.origin, url=f"ssh://{user}@{place}")) if user else pin

    return {name: restore(pin) for name, pin in pins.items()}


def read(path: Path) -> Lock:
    return parse(path.read_text("utf-8-sig", errors="replace"), str(path))


@lru_cache(maxsize=256)  # A parent's lock is read once for each stack that follows it.
def parse(text: str, origin: str, advice: str = _RELOCK) -> Lock:
    header: dict[str, str] = {}
    pins: list[Pin] = []
    number = 1
    for entry in re.split(r"(?<!\\)\n", text):
        line = entry.replace("\\\n", " ").expandtabs().strip()
        if match := _HEADER.fullmatch(line):
            header[match[1]] = match[2]
        requirement, _, comment = f" {line}".partition(" #")
        if requirement.strip():
            pins.append(parse_pin(requirement.strip(), f"{origin}:{number}", advice))
        if comment.startswith(" via ") and pins:
            via = [name for name in comment.removeprefix(" via ").split(", ") if not name.startswith("-")]
            pins[-1] = replace(pins[-1], via=tuple(via))
        number += entry.count("\n") + 1
    dates = dict(entry.partition("=")[::2] for entry in header.get("dates", "").split())
    undated = header.get("undated", "").split()
    pins = [replace(pin, undated=True) if pin.name in undated else pin for pin in pins]
    made_from = (header.get("inputs", ""), header.get("settings"), header.get("resolution", "highest"))
    return Lock(by_name(pins), header.get("as_of", ""), dates, *made_from)


def parse_pin(line: str, where: str, advice: str) -> Pin:
    if not (match := _PIN.fullmatch(line)):
        raise InputError(f"{where}: `{line[:80]}` is not a pin. {advice}")
    hashes = tuple(sorted(re.findall(r"[0-9a-f]{64}", match["hashes"])))
    origin = origins.parse(match["url"]) if match["url"] else None
    return Pin(canonicalize_name(match["name"]), match["version"] or "", origin, hashes)
