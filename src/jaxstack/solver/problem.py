"""All that a resolver is given, free of logins and host paths."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxstack.host.platforms import Platform
from jaxstack.index.formats import Formats
from jaxstack.index.settings import Sources
from jaxstack.matrix import values
from jaxstack.pins.format import Pin

INSTALLERS = ("pip", "uv")


@dataclass(frozen=True)
class LocalProject:
    """What a resolver needs to know of a project in a folder."""

    name: str
    version: str | None
    """None if only its build backend knows."""
    dependencies: tuple[str, ...]
    extras: dict[str, tuple[str, ...]]
    requires_python: str = ""

    def list_lines(self) -> tuple[str, ...]:
        return sum(self.extras.values(), self.dependencies)


@dataclass(frozen=True)
class Terms:
    """What a Problem shares with what a stack declares."""

    root: Path
    python: str
    platform: Platform
    as_of: str | None
    requirements: tuple[str, ...]
    """The most specific first, as resolvers give earlier lines their newest versions."""
    constraints: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    dates: Mapping[str, str] = field(default_factory=dict)
    prereleases: bool = False
    local_projects: tuple[str, ...] = ()
    """A digest of each local project's metadata files."""
    sources: Sources = field(default_factory=Sources)
    overrides: tuple[str, ...] = ()
    resolution: str = "highest"
    projects: Mapping[str, LocalProject] = field(default_factory=dict)
    """By their path from `root`."""
    hashes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """What `--hash` allows, by requirement."""
    formats: Formats = field(default_factory=Formats)
    from_files: tuple[str, ...] = ()
    """The requirements that the project's files hold, and not the matrix."""
    build_constraints: tuple[str, ...] = ()
    """Limits on the tools that build a package from source."""
    env: Mapping[str, str] = field(default_factory=dict)
    """For build backends that are asked for a package's dependencies."""
    notes: tuple[str, ...] = ()
    """To be said when these are locked."""

    def cutoff(self, name: str = "") -> datetime | None:
        """When a package's files must have been uploaded by: the end of its day, in UTC."""
        day = self.dates.get(name, self.as_of)
        if not day or day == values.ANY_DATE:
            return None
        return datetime.fromisoformat(day).replace(tzinfo=UTC) + timedelta(days=1)

    def named(self) -> list[Requirement]:
        """The requirements that an index is to meet."""
        parsed = [Requirement(line) for line in self.requirements if not values.is_location(line)]
        return [requirement for requirement in parsed if not requirement.url]

    def list_lines(self) -> list[str]:
        """Every requirement, constraint and override, those of local projects too."""
        own = [line for project in self.projects.values() for line in project.list_lines()]
        return [*self.requirements, *self.constraints, *self.overrides, *own]


@dataclass(frozen=True)
class Problem(Terms):
    """Ready to solve. A stack's comes from `lock.prepare`."""

    locked: Mapping[str, Pin] = field(default_factory=dict)
    """Pins that are part of the answer as they are: those of the project's own locks."""
    installed: Mapping[str, Pin] = field(default_factory=dict)
    """Those of a published image, which stay unless the answer has other files."""
    resolver: str = "uv"
    no_deps: bool = False

    def constrain(self, *lines: str) -> "Problem":
        return replace(self, constraints=(*self.constraints, *lines))


def parse_name(line: str) -> str:
    """A requirement's package; empty for a bare path or URL."""
    return "" if values.is_location(line) else canonicalize_name(Requirement(line).name)
