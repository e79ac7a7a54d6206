"""What the searches share: building and checking locks that are not the project's, and the result."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from jax_doctor.results import Report
from jaxstack.engines.build import Build
from jaxstack.host import progress
from jaxstack.lock import locks as lock_files
from jaxstack.lock import update
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Stack
from jaxstack.oci.store import Store
from jaxstack.pins.format import Pin
from jaxstack.runtime import Mount

WORKSPACE = "/workspace"


@dataclass(frozen=True)
class Trials:
    store: Store
    build: Callable[[Stack, Locks], Build]
    check: Callable[[Build], Report]

    def build_pins(self, like: Stack, pins: Mapping[str, Pin]) -> Build:
        """An image with the settings of `like` and exactly these packages."""
        locks = None
        for stack in like.lineage:
            stored = lock_files.read(self.store, stack, locks)
            # A parent keeps the names that it had, so that the packages fall into the layers that are cached.
            names = pins if stack is like else stored.pins
            shared = {name: pin for name, pin in pins.items() if name in names}
            locks = update.refresh(self.store, stack, stored.with_pins(shared, stored.as_of))
        assert locks
        return self.build(replace(like, jax=pins["jax"].version) if "jax" in pins else like, locks)


@dataclass(frozen=True)
class Proposal:
    """A change to the project that a search has found."""

    before: bytes
    after: bytes
    """The text of the matrix."""
    locks: Mapping[str, Locks | None]
    """By stack. A stack with None is only rendered."""


def shares_section(stack: Stack, other: Stack) -> bool:
    """Whether `other` reads the section of the matrix in which a search edits `stack`."""
    if stack.workload:
        return other.workload == stack.workload
    return other.jax == stack.jax and not other.lineage[0].published


def workspace(*, writable: bool = False) -> Mount:
    """The current folder, where the user's scripts are."""
    return Mount(Path.cwd(), WORKSPACE, writable)


def quietly() -> AbstractContextManager[object]:
    """Drop the progress of a trial's steps, so that a search shows one line for each trial."""
    return progress.reporting(progress.SILENT)
