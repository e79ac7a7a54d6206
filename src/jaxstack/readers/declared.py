"""What a stack's matrix and files say. It is shown in requirements.in, and its digest decides staleness."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from jaxstack.cache import key_of
from jaxstack.solver.problem import Terms

ProjectUse = Literal["installed", "left out", "as locked"]
"""Whether the project itself goes into the image, beside its dependencies."""


@dataclass(frozen=True)
class ProjectLock:
    """A use of the project's own uv.lock, pylock.toml or poetry.lock."""

    path: Path
    folder: Path
    """Of the project that is asked for, which may be a member of the lock's workspace."""
    selected: tuple[str, ...]
    """Extras and groups."""
    project: ProjectUse
    label: str
    """How requirements.in shows it, with a digest of the lock and its pyproject.toml files."""


@dataclass(frozen=True)
class ProjectSetting:
    """What one of uv's or Poetry's settings says about one package, or about ALL."""

    file: Path
    key: str
    package: str
    digest: str
    """Of its value."""
    lock: Path | None
    """That of the project, if it has one."""


@dataclass(frozen=True)
class Declared(Terms):
    locks: tuple[ProjectLock, ...] = ()
    settings: tuple[str, ...] = ()
    """What else decides the pins: the project's indexes, options and computed dependencies."""
    project_settings: tuple[ProjectSetting, ...] = ()

    def digest(self, followed: str) -> str:
        return key_of(sorted(self._lines()), self.local_projects, followed)[:32]

    @property
    def settings_digest(self) -> str:
        return key_of(self.settings)[:16]

    def __str__(self) -> str:
        return "\n".join([*self._lines(), ""])

    def _lines(self) -> list[str]:
        return [
            f"# python: {self.python}",
            f"# platform: {self.platform}",
            *([f"# as_of: {self.as_of}"] if self.as_of else []),
            *([f"# resolution: {self.resolution}"] if self.resolution != "highest" else []),
            *(f"# date of {name}: {day}" for name, day in sorted(self.dates.items())),
            *(f"# exclude: {name}" for name in self.exclude),
            *(f"# constraint: {line}" for line in self.constraints),
            *(f"# override: {line}" for line in self.overrides),
            *(f"# lock: {lock.label}" for lock in self.locks),
            *(["--pre"] if self.prereleases else []),
            *self.requirements,
        ]
