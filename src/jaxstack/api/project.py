"""A matrix and the cache: locks, builds, checks and pushes stacks, and tells which of that is done."""

import os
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
from jaxstack.checks import checking
from jaxstack.checks.verdict import read_report, verdict
from jaxstack.engines import build as builds
from jaxstack.engines.build import Build
from jaxstack.errors import JaxstackError
from jaxstack.host import progress
from jaxstack.host.progress import Reporter
from jaxstack.lock import locks as lock_files
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Matrix, Stack
from jaxstack.publish.destination import Registry
from jaxstack.publish.team import TeamStore
from jaxstack.spec import ImageSpec, render

if TYPE_CHECKING:
    from jaxstack.publish.revisions import Pushed

T = TypeVar("T")


class Project:
    """A method's `stack` is a Stack or its name. Errors are JaxstackErrors."""

    def __init__(
        self, matrix: Matrix, cache: Cache, reporter: Reporter | None = None, registry: Registry | None = None
    ) -> None:
        self.matrix, self.store = matrix, TeamStore(cache.root, matrix, registry or Registry())
        self.reporter = reporter or progress.SILENT
        self.loaded = time.time()

    @classmethod
    def load(cls, path: str | PathLike[str], *, reporter: Reporter | None = None) -> Self:
        registry = Registry(os.environ.get("JAXSTACK_REGISTRY"), os.environ.get("JAXSTACK_SIGNING_KEY"))
        return cls(matrix.load(Path(path)), Cache.from_environment(), reporter, registry)

    @property
    def registry(self) -> Registry:
        return self.store.registry

    def with_registry(self, name: str | None = None, *, sign: str | None = None, reuse: bool = True) -> Self:
        """The project with another choice of registry. See `Registry`."""
        if (registry := Registry(name, sign, reuse)) == self.registry:
            return self
        return type(self)(self.matrix, self.store, self.reporter, registry)

    def use_registry(
        self, registry: str | None = None, *, sign: str | None = None, reuse: bool = True
    ) -> None:
        """`with_registry`, in place."""
        self.store = self.with_registry(registry, sign=sign, reuse=reuse).store

    @contextmanager
    def working(self) -> Iterator[None]:
        """Report progress during the block, and keep `prune` out of the cache. Blocks may nest."""
        with progress.reporting(self.reporter), self.store.in_use():
            yield

    def run(self, work: Callable[[], T]) -> T:
        """Do `work` inside `working`, and start it again if the cache or the source changes under it."""
        with self.working():
            return building.restart_on_change(work)

    def stack(self, stack: Stack | str) -> Stack:
        return self.matrix.one(stack) if isinstance(stack, str) else stack

    def locks(self, stack: Stack | str) -> Locks:
        """The locks as they are stored, current or not."""
        with self.working():
            return lock_files.read(self.store, self.stack(stack))

    def awaits_first_use(self, stack: Stack) -> bool:
        """TPU stacks ship without a lock, as not every index serves libtpu."""
        return stack.device.kind == "tpu" and self.locks(stack).state == "missing"

    def lock(self, stack: Stack | str, *, upgrade: bool = False) -> Locks:
        """Write the locks that are missing or stale, and render. `upgrade` keeps no earlier pin."""
        stack = self.stack(stack)
        with self.working():
            locks = locking.lock(self.store, self.matrix, stack, upgrade=upgrade)
            locks = locking.upgrade_lock_header(self.store, stack, locks)
            locking.render_files(self.store, stack, locks)
        return locks

    def spec(self, stack: Stack | str) -> ImageSpec:
        with self.working():
            return spec.describe(self.store, self.stack(stack), self.locks(stack))

    def render(self, stack: Stack | str) -> ImageSpec:
        """Write the Dockerfile and all that a plain `docker build` needs beside it."""
        with self.working():
            return locking.render_files(self.store, self.stack(stack), self.locks(stack), stage=True)

    def list_stale_files(self, stack: Stack) -> list[str]:
        """The committed files that `render` would change."""
        return render.list_stale(stack, render.generate(stack, self.spec(stack), self.locks(stack).declared))

    def read_record(self, stack: Stack | str) -> Build | None:
        """The last build of today's inputs, whether or not the cache still has its layers."""
        stack = self.stack(stack)
        with self.working():
            if (locks := self.locks(stack)).state != "current":
                return None
            return builds.read_record(self.store, stack, spec.describe(self.store, stack, locks))

    def built(self, stack: Stack | str) -> Build | None:
        """The image of today's inputs, if the cache has it."""
        build = self.read_record(stack)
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
        chosen, since = self.stack(stack), self.loaded if refresh_base else 0
        return self.run(
            lambda: building.lock_and_build(self.store, self.matrix, chosen, engine, locked, since)
        )

    def report(self, build: Build) -> Report | None:
        """The last report on this exact image and today's checks."""
        return read_report(self.store, build)

    def verdict(self, build: Build) -> str | None:
        """`pass`, `fail` or `unverified`; None if the image has not been checked."""
        report = self.report(build)
        return verdict(build.stack, report) if report else None

    def check(self, build: Build, *, again: bool = False) -> Report:
        """Run the checks that a change can have affected, and reuse other passes. `again` runs them all."""
        return self.using(build, lambda: checking.check(self.store, build, again=again))

    def push(
        self,
        build: Build | Stack | str,
        registry: str | None = None,
        *,
        moving_tags: bool | None = None,
        sign: str | None = None,
        tag: str | None = None,
    ) -> "Pushed":
        """Publish an image that is built from today's inputs and has passed its checks.

        With `tag`, it gets that tag alone: it takes no rev, and the moving tag stays.
        """
        from jaxstack.api import publishing

        stack = build.stack if isinstance(build, Build) else self.stack(build)
        target = publishing.as_tag(self.matrix, tag) if tag is not None else None
        chosen = self.registry
        project = self.with_registry(registry or chosen.name, sign=sign or chosen.sign, reuse=chosen.reuse)
        with self.working():
            publisher = publishing.open_publisher(project.store, self.matrix, moving_tags)
            today = project._verify_reused(stack) if publisher.signer else project.read_record(stack)
        if isinstance(build, Build) and today and build.spec.digest != today.spec.digest:
            today = None

        def attempt() -> "Pushed":
            ready = publishing.make_ready(project.store, stack, today)
            return publishing.push(publisher, self.matrix, ready, target)

        return self.run(attempt)

    def _verify_reused(self, stack: Stack) -> Build | None:
        """Today's build. If it or its report took something from the registry unverified, that is redone."""
        lenient = self.with_registry(self.registry.name)
        if not (earlier := lenient.read_record(stack)) or not lenient.report(earlier):
            return self.read_record(stack) or earlier
        if (build := self.read_record(stack)) and self.report(build):
            return build
        progress.say(
            f"{stack.name}: before signing, checking that this key signed what came from the registry"
        )
        self.check(build := self.build(stack, engine=earlier.engine, locked=True))
        return build

    def using(self, build: Build, work: Callable[[], T]) -> T:
        """Do `work`, which reads the build's layers, and make any of them again that turn out damaged."""

        def attempt() -> T:
            if building.rebuild_missing_layers(self.store, build).image != build.image:
                raise JaxstackError(
                    f"a layer of {build.stack.name} was damaged or lost, and building it again gave another "
                    "digest. Run the command again to use the new image."
                )
            return work()

        return self.run(attempt)
