"""A stack's locks as one value, and the files that hold them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from jaxstack.cache import Cache
from jaxstack.host import atomic
from jaxstack.lock import system
from jaxstack.lock.system import SystemLock
from jaxstack.matrix import Stack
from jaxstack.pins import format
from jaxstack.pins.format import Lock, Pin
from jaxstack.pins.origins import Git
from jaxstack.readers import lockedfiles, reading
from jaxstack.readers.declared import Declared

State = Literal["current", "stale", "missing"]


@dataclass(frozen=True)
class Locks:
    declared: Declared
    """What the stack declares today."""
    packages: Lock | None
    system: SystemLock
    parent: "Locks | None"

    @property
    def pins(self) -> Mapping[str, Pin]:
        return self.packages.pins if self.packages else {}

    @property
    def followed(self) -> Mapping[str, Pin]:
        return self.parent.pins if self.parent else {}

    @property
    def as_of(self) -> str:
        return self.packages.as_of if self.packages else ""

    @property
    def is_from_0_2_0(self) -> bool:
        return bool(self.packages and not self.packages.settings)

    @property
    def state(self) -> State:
        if not self.packages:
            return "missing"
        return "current" if self.has_current_packages and self.system.is_current else "stale"

    @property
    def has_current_packages(self) -> bool:
        if not self.packages or (self.parent and not self.parent.has_current_packages):
            return False
        if any(map(_is_unusable, self.pins.values())):
            return False
        has_settings = self.packages.settings in (None, self.declared.settings_digest)
        return has_settings and self.packages.inputs == self._digest()

    def with_pins(self, pins: Mapping[str, Pin], as_of: str) -> "Locks":
        """The same, with `pins` as the current lock."""
        declared = self.declared
        lock = Lock(
            pins, as_of, declared.dates, self._digest(), declared.settings_digest, declared.resolution
        )
        return replace(self, packages=lock)

    def _digest(self) -> str:
        followed = self.parent and self.parent.packages
        if self.parent and followed and not followed.as_of and self.parent.system.base_image:
            # A published stack has no date, and its digest stands for all that it holds.
            return self.declared.digest(self.parent.system.base_image)
        return self.declared.digest(followed.digest if followed else "")


def _is_unusable(pin: Pin) -> bool:
    """0.3.0 locked ssh's user name as `****`, and took repositories without their LFS files."""
    return isinstance(pin.origin, Git) and ("://****@" in pin.origin.url or pin.origin.needs_lfs)


def with_parents(stacks: Iterable[Stack]) -> dict[str, Stack]:
    """By name, each after its parent."""
    return {each.name: each for stack in stacks for each in stack.lineage}


def path_of(stack: Stack) -> Path:
    return stack.folder / "requirements.txt"


def read(cache: Cache, stack: Stack, parent: Locks | None = None, *, afresh: bool = False) -> Locks:
    """From images/. `parent` stands in for the parent's files. With `afresh`, the pins are not read."""
    parent = parent or (read(cache, stack.parent) if stack.parent else None)
    packages = format.read(path_of(stack)) if not afresh and path_of(stack).exists() else None
    stored = replace(system.read(stack), tools=()) if afresh else system.read(stack)
    locks = Locks(reading.read(cache, stack), packages, stored, parent)
    if locks.declared.locks and locks.has_current_packages:
        lockedfiles.check_local_pins(cache, locks.declared, locks.pins.values())
    return locks


def write(stack: Stack, locks: Locks) -> None:
    atomic.write(path_of(stack), str(locks.packages).encode())
    system.write(stack, locks.system)
