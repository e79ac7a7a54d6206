"""What a project's own lock gives."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from jaxstack.errors import InputError
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Local
from jaxstack.readers.declared import Declared, ProjectLock


@dataclass(frozen=True)
class Imported:
    pins: Mapping[str, Pin]
    """For the image's Python and platform, and the chosen extras and groups."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """Of every package that the lock has one version of. They hold if something else asks for the package."""
    overrides: tuple[str, ...] = ()
    has_graph: bool = True
    """Whether each pin says what needs it."""


def local(inputs: Declared, lock: ProjectLock, path: str | Path) -> Local:
    """For a path as the lock has it."""
    return Local(os.path.relpath(lock.path.parent / path, inputs.root))


def behind(lock: ProjectLock, advice: str, reason: str = "") -> InputError:
    name = os.path.relpath(lock.path)
    return InputError(f"{name} is behind its pyproject.toml{reason}. {advice}, then `jaxstack lock`.")
