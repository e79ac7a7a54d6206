"""One cell of the matrix, with every default filled in."""

import fnmatch
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxstack.errors import InputError, suggest
from jaxstack.host.platforms import PLATFORMS, Platform
from jaxstack.matrix.devices import Device

GENERATED = ("Dockerfile", "requirements.in", "requirements.txt", "base.txt", "tools.txt")
STAGED = ("files.tar", "copied.tar", "projects.tar", ".gitignore")
"""The files that jaxstack writes into a stack's folder: those to commit, and those for `docker build`."""


@dataclass(frozen=True)
class BaseChoice:
    """A Debian release or a registry image."""

    debian: str | None = None
    image: str | None = None


@dataclass(frozen=True)
class RehearsalCheck:
    command: str
    devices: int
    processes: int
    steps: int


@dataclass(frozen=True)
class Waiver:
    check: str
    package: str | None
    why: str
    where: str = field(compare=False)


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
    resolution: str = "highest"
    compression: str = "reuse"
    template: str | None = None
    apt: tuple[str, ...] = ("ca-certificates", "git")
    packages: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    dates: Mapping[str, str] = field(default_factory=dict)
    indexes: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    """With `device_env`. A variable's own name in its value stands for the image's value."""
    run: tuple[str, ...] = ()
    user: str | None = None
    entrypoint: tuple[str, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    workload: str | None = None
    workload_apt: tuple[str, ...] = ()
    copy: Mapping[str, str] = field(default_factory=dict)
    workdir: str | None = None
    checks: tuple[str | RehearsalCheck, ...] = ()
    check_timeout: int = 600
    published: bool = False
    """Whether this is someone's published image, named in `base`. It is only ever a workload's parent."""
    parent: "Stack | None" = None
    """Whose pins this one follows: a workload's stack, or an accelerator stack's cpu twin."""
    places: Mapping[str, str] = field(default_factory=dict, compare=False)
    """`file:line` of the keys that made this stack."""

    @property
    def folder(self) -> Path:
        return self.root / "images" / self.name

    @property
    def is_on_published(self) -> bool:
        return bool(self.parent and self.parent.published)

    @property
    def lineage(self) -> list["Stack"]:
        """The stack's parents, the topmost first, and then the stack itself."""
        return [*(self.parent.lineage if self.parent else ()), self]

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
        return [self.stacks[name] for name in match_names(patterns or ["*"], self.stacks, str(self.path))]

    def one(self, pattern: str) -> Stack:
        stack, *others = self.select([pattern])
        if others:
            raise InputError(
                f"`{pattern}` stands for {len(others) + 1} stacks. Name one, such as {stack.name}."
            )
        return stack


def match_names(patterns: Sequence[str], names: Collection[str], where: str) -> list[str]:
    found: list[str] = []
    for pattern in patterns:
        matches = fnmatch.filter(names, pattern.strip().lower())
        if not matches:
            raise InputError(f"{where}: there is no stack `{pattern}`. {suggest(pattern, names)}")
        found += matches
    return list(dict.fromkeys(found))
