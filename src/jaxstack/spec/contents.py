"""The user's files in a spec: what a workload copies, its local packages, and a template's context."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from jaxstack.cache import Cache
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Stack
from jaxstack.matrix.stack import GENERATED, STAGED
from jaxstack.pins.format import Lock
from jaxstack.pins.origins import Git, Local
from jaxstack.source import copying, packages
from jaxstack.source.files import File
from jaxstack.source.packages import LocalPackage
from jaxstack.source.selection import Selector
from jaxstack.source.walk import Walker


@dataclass(frozen=True)
class UserFiles:
    copied: tuple[File, ...]
    packages: dict[str, LocalPackage]
    left_out: tuple[str, ...]


def select(cache: Cache, stack: Stack, locks: Locks) -> UserFiles:
    copied = copying.select_files(cache, stack)
    installed = locks.parent.pins if locks.parent and stack.is_on_published else {}
    local = {
        pin.name: packages.read(cache, stack, pin.origin.path, pin.name)
        for pin in locks.pins.values()
        if isinstance(pin.origin, Local) and locks.has_current_packages and pin != installed.get(pin.name)
    }
    left_out = {*copied.left_out, *(path for package in local.values() for path in package.left_out)}
    return UserFiles(
        copied.files, local, tuple(sorted(os.path.relpath(path, stack.root) for path in left_out))
    )


def list_unhashed(lock: Lock, local: Mapping[str, LocalPackage]) -> list[str]:
    """What a plain `docker build` installs one by one, as pip cannot check a hash for it."""
    commits = [pin.requirement for pin in lock.pins.values() if isinstance(pin.origin, Git)]
    return [*commits, *(f"./{package.path}" for package in local.values())]


def select_context(cache: Cache, stack: Stack) -> tuple[File, ...]:
    """The files that the user put into the stack's folder."""
    own = [path for path in sorted(stack.folder.glob("[!.]*")) if path.name not in (*GENERATED, *STAGED)]
    selector = Selector(cache, Walker(stack.folder, stack.where()))
    for path in own:
        selector.take(path, path.name)
    return selector.finish("context").files
