"""One cell of the matrix, with every default filled in."""

import fnmatch
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxstack.devices import Device
from jaxstack.errors import InputError, suggest
from jaxstack.platforms import PLATFORMS, Platform


@dataclass(frozen=True)
class BaseChoice:
    """A Debian release or a registry image."""

    debian: str | None = None
    image: str | None = None


@dataclass(frozen=True)
class Stack:
    name: str
    root: Path
    """The matrix's folder, to which its paths are relative."""
    jax: str
    device: Device
    as_of: str | None = None
    plugin_version: str | None = None
    python: str = "3.12"
    platform: Platform = PLATFORMS["linux/amd64"]
    base: BaseChoice = BaseChoice(debian="trixie")
    resolver: str = "uv"
    compression: str = "reuse"
    template: str | None = None
    apt: tuple[str, ...] = ("ca-certificates", "git")
    packages: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    dates: Mapping[str, str] = field(default_factory=dict)
    indexes: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    run: tuple[str, ...] = ()
    workload: str | None = None
    workload_apt: tuple[str, ...] = ()
    copy: Mapping[str, str] = field(default_factory=dict)
    workdir: str | None = None
    checks: tuple[str, ...] = ()
    check_timeout: int = 600
    parent: "Stack | None" = None
    """Whose pins this one follows: a workload's stack, or an accelerator stack's cpu twin."""
    places: Mapping[str, str] = field(default_factory=dict, compare=False)
    """`file:line` of the keys that made this stack."""
    aside: Path | None = None
    """The folder that stands in for images/, for a stack that is only being tried."""

    @property
    def folder(self) -> Path:
        return (self.aside or self.root / "images") / self.name

    def where(self, key: str = "jax") -> str:
        return self.places.get(key) or self.places["jax"]


@dataclass(frozen=True)
class Matrix:
    path: Path
    stacks: Mapping[str, Stack]
    registry: str | None = None
    moving_tags: bool = True

    def select(self, patterns: Sequence[str]) -> list[Stack]:
        """The stacks that the names or globs stand for; all of them if there are none."""
        return [self.stacks[name] for name in matching(patterns or ["*"], self.stacks, str(self.path))]

    def one(self, pattern: str) -> Stack:
        stack, *others = self.select([pattern])
        if others:
            raise InputError(
                f"`{pattern}` stands for {len(others) + 1} stacks. Name one, such as {stack.name}."
            )
        return stack


def matching(patterns: Sequence[str], names: Collection[str], where: str) -> list[str]:
    found: list[str] = []
    for pattern in patterns:
        matches = fnmatch.filter(names, pattern.strip().lower())
        if not matches:
            raise InputError(f"{where}: there is no stack `{pattern}`. {suggest(pattern, names)}")
        found += matches
    return list(dict.fromkeys(found))
