"""What the user asked for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


class UsageError(Exception):
    """The command line, or a file that it names, is wrong."""


@dataclass(frozen=True)
class Options:
    device: str | None = None
    quick: bool = False
    require_device: bool = False
    scan: tuple[Path, ...] = ()
    lock: Mapping[str, str] | None = None
    """The locked version of each package."""
    timeout: float = 120.0
    only: tuple[str, ...] = ()
    """The checks that were asked for by name."""
    skip: tuple[str, ...] = ()
    watch: tuple[str, ...] = ()
    """Top-level modules. The results say which checks their code cannot affect."""
