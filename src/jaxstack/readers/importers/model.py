"""What a project's own lock gives."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxstack.errors import InputError, suggest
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

    def list_versions(self) -> dict[str, str]:
        return {**self.versions, **{name: pin.version for name, pin in self.pins.items() if pin.version}}


def find_sole_versions(packages: Sequence[tuple[str, str | None]]) -> dict[str, str]:
    """Of the packages that a lock has once. One that comes from no index is given without its version."""
    counts = Counter(name for name, _ in packages)
    return {name: version for name, version in packages if version and counts[name] == 1}


def locate(declared: Declared, lock: ProjectLock, path: str | Path) -> Local:
    """For a path as the lock has it."""
    return Local(os.path.relpath(lock.path.parent / path, declared.root))


def explain_stale(lock: ProjectLock, advice: str, reason: str = "") -> InputError:
    name = os.path.relpath(lock.path)
    return InputError(f"{name} is behind its pyproject.toml{reason}. {advice}, then `jaxstack lock`.")


def refuse_unknown(where: object, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if canonicalize_name(name) not in map(canonicalize_name, known):
            raise InputError(f"{where}: there is no extra or group `{name}`. {suggest(name, known)}")
