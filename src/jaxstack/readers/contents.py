"""What has been read from a stack's requirements so far."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from jaxstack.index.formats import Formats
from jaxstack.index.settings import Sources


@dataclass(frozen=True)
class Line:
    text: str
    where: str
    folder: Path
    """Of the file that holds it."""
    kind: Literal["requirement", "constraint", "override"] = "requirement"
    hashes: tuple[str, ...] = ()
    is_named: bool = True
    """False for a project's dependency. As in uv, its own lock and settings then do not count."""


@dataclass
class Contents:
    lines: list[Line] = field(default_factory=list)
    sources: Sources = field(default_factory=Sources)
    prereleases: bool = False
    formats: Formats = field(default_factory=Formats)
    exclude: list[str] = field(default_factory=list)
    resolution: str | None = None
    notes: list[str] = field(default_factory=list)
