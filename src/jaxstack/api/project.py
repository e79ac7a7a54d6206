"""A matrix and the cache: takes stacks from stage to stage, and knows how far each has come."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from jax_doctor.results import Report
from jaxstack import matrix, spec
from jaxstack.api import building, locking
from jaxstack.cache import Cache
from jaxstack.checks.verdict import stored, verdict
from jaxstack.engines import build as builds
from jaxstack.engines.build import Build
from jaxstack.errors import JaxstackError, SourceChangedError
from jaxstack.host import progress
from jaxstack.host.progress import Reporter
from jaxstack.lock import locks as lock_files
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Matrix, Stack
from jaxstack.oci.store import Store
from jaxstack.spec import ImageSpec, render

if TYPE_CHECKING:
    from jaxstack.publish.push import Pushed

T = TypeVar("T")
MAX_RESTARTS = 2


class Project:
    """A method's `stack` is a Stack or its name. Errors are JaxstackErrors."""

    def __init__(self, matrix: Matrix, cache: Cache, reporter: Reporter | None = None) -> None:
        self.matrix, self.cache, self.store = matrix, cache, Store(cache)
        self.reporter = reporter or progress.SILENT
        self._loaded = time.time()

    @classmethod
    def load(cls, path: str | PathLike[str], *, reporter: Reporter | None = None) -> Self:
        return cls(matrix.load(Path(path)), Cache.from_environment(), reporter)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Report progress during the block, and keep `prune` out of the cache. Blocks may nest."""
        with progress.reporting(self.reporter), self.cache.in_use():
            yield

    def stack(self, stack: Stack | str) -> Stack:
        return self.matrix.one(stack) if isinstance(stack, str) else stack

    def locks(self, stack: Stack | str) -> Locks:
        """The locks as they are stored, current or not."""
        with self.working():
            return lock_files.read(self.cache, self.stack(stack))

    def awaits_first_use(self, stack: Stack) -> bool:
        """TPU stacks ship without a lock, as not every index serves libtpu."""
        return stack.device.kind == "tpu" and self.locks(stack).state == "missing"

    def lock(self, stack: Stack | str, *, upgrade: bool = False) -> Locks:
        """Write the locks that are missing or stale, and render. `upgrade` keeps no earlier pin."""
        stack = self.stack(stack)
        with self.working():
            locks = locking.lock(self.cache, self.matrix, stack, upgrade=upgrade)
            locking.render_files(stack, locks)
        return locks

    def spec(self, stack: Stack | str) -> ImageSpec:
        with self.working():
            return spec.of(self.stack(stack), self.locks(stack))

    def render(self, stack: Stack | str) -> ImageSpec:
        """Write the Dockerfile and all that a plain `docker build` needs beside it."""
        with self.working():
            return locking.render_files(self.stack(stack), self.locks(stack), stage=True)

    def stale_files(self, stack: Stack) -> list[str]:
        """The committed files that `render` would change."""
        return render.stale(stack, render.generated(stack, self.spec(stack), self.locks(stack).inputs))

    def recorded(self, stack: Stack | str) -> Build | None:
        """The last build of today's inputs, whether or not the cache still has its layers."""
        stack = self.stack(stack)
        with self.working():
            if (locks := self.locks(stack)).state != "current":
                return None
            return builds.recorded(self.cache, stack, spec.of(stack, locks))

    def built(self, stack: Stack | str) -> Build | None:
        """The image of today's inputs, if the cache has it."""
        build = self.recorded(stack)
        return build if build and building.is_whole(self.store, build) else None

    def build(
        self,
        stack: Stack | str,
        *,
        engine: str | None = None,
        locked: bool = False,
        refresh_base: bool = False,
    ) -> Build:
        """Lock, render and build, each only if needed. With no `engine`, any engine's image will do.

        `refresh_base` makes the base again, unless that was done since the project was loaded.
        """
        chosen, since = self.stack(stack), self._loaded if refresh_base else 0

        def work() -> Build:
            render.refuse_hand_edits(chosen)
            locks = locking.lock(self.cache, self.matrix, chosen, locked=locked, refresh_base=refresh_base)
            return building.build(self.store, chosen, locking.render_files(chosen, locks), engine, since)

        with self.working():
            for _ in range(MAX_RESTARTS):
                try:
                    return building.retrying(work)
                except SourceChangedError as error:
                    progress.say(f"{error} Starting again.")
            return building.retrying(work)

    def report(self, build: Build) -> Report | None:
        """The last report on this very image and today's checks."""
        return stored(self.cache, build)

    def verdict(self, build: Build) -> str | None:
        """`pass`, `fail` or `unverified`; None if the image has not been checked."""
        report = self.report(build)
        return verdict(build.stack, report) if report else None

    def check(self, build: Build, *, again: bool = False) -> Report:
        """Run the checks. A passing report on the same image is reused, unless `again` is set."""
        if not again and (report := self.report(build)) and verdict(build.stack, report) == "pass":
            return report
        return self.using(build, lambda: building.check(self.store, build))

    def push(
        self,
        build: Build | Stack | str,
        registry: str | None = None,
        *,
        moving_tags: bool | None = None,
        sign: str | None = None,
    ) -> "Pushed":
        """Publish an image that is built from today's inputs and has passed its checks."""
        from jaxstack.api import publishing

        with self.working():
            publisher = publishing.publisher(self.store, self.matrix, registry, moving_tags, sign)
            stack = build.stack if isinstance(build, Build) else self.stack(build)
            today = self.recorded(stack)
            if isinstance(build, Build) and today and build.spec.digest != today.spec.digest:
                today = None
            return publishing.push(publisher, self.matrix, stack, today)

    def using(self, build: Build, work: Callable[[], T]) -> T:
        """Do `work`, which reads the build's layers, and make any of them again that turn out damaged."""

        def attempt() -> T:
            if building.restored(self.store, build).image != build.image:
                raise JaxstackError(
                    f"the cached image of {build.stack.name} was damaged, and building it again gave another "
                    "digest. Run the command again to use the new image."
                )
            return work()

        with self.working():
            return building.retrying(attempt)
