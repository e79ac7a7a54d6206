"""The user's files in a spec: what a workload copies, its local packages, and a template's context."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass

from jaxstack.lock.format import Lock
from jaxstack.lock.locks import Locks
from jaxstack.lock.origins import Git, Local
from jaxstack.matrix import Stack
from jaxstack.matrix.stack import GENERATED, STAGED
from jaxstack.source import files
from jaxstack.source.files import File
from jaxstack.source.packages import Package


@dataclass(frozen=True)
class Contents:
    copied: tuple[File, ...]
    packages: dict[str, Package]
    left_out: tuple[str, ...]


def of(stack: Stack, locks: Locks) -> Contents:
    return Contents(copied(stack), packages(stack, locks), ())


def packages(stack: Stack, locks: Locks) -> dict[str, Package]:
    found = {}
    for pin in locks.pins.values():
        if isinstance(pin.origin, Local) and locks.has_current_packages:
            content = tuple(files.copied(stack.root, pin.origin.path, f"/{pin.name}/", stack.where()))
            is_archive = (stack.root / pin.origin.path).is_file()
            found[pin.name] = Package(content, content[0].path if is_archive else pin.name)
    return found


def unhashed(lock: Lock, local: Mapping[str, Package]) -> list[str]:
    """What a plain `docker build` installs one by one, as pip cannot check a hash for it."""
    commits = [pin.requirement for pin in lock.pins.values() if isinstance(pin.origin, Git)]
    return [*commits, *(f"./{package.path}" for package in local.values())]


def copied(stack: Stack) -> tuple[File, ...]:
    """As with several COPY lines, a later entry's file replaces an earlier one's."""
    where = stack.where("copy")
    entries = [files.copied(stack.root, source, target, where) for source, target in stack.copy.items()]
    return tuple({file.path: file for entry in entries for file in entry}.values())


def workdir(stack: Stack) -> str | None:
    """Where the first copy puts the project's top, so that paths in commands read as they do on the host."""
    for source, target in stack.copy.items():
        relative, folder = posixpath.normpath(source), target.rstrip("/")
        if folder.endswith(f"/{relative}"):
            return folder.removesuffix(f"/{relative}") or "/"
        return (
            folder if target.endswith("/") or (stack.root / source).is_dir() else posixpath.dirname(folder)
        ) or "/"
    return None


def context(stack: Stack) -> tuple[File, ...]:
    own = [path for path in sorted(stack.folder.glob("[!.]*")) if path.name not in (*GENERATED, *STAGED)]
    return tuple(
        file for path in own for file in files.copied(stack.folder, path.name, f"/{path.name}", stack.where())
    )
