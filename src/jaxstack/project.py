"""The way through: takes a matrix's stacks from stage to stage, and remembers how far each has come."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from jax_doctor.results import Report
from jaxstack import progress, render, spec
from jaxstack.cache import Cache, key_of
from jaxstack.checks import workload
from jaxstack.errors import CorruptCacheError, InputError, JaxstackError
from jaxstack.image.base import Bases
from jaxstack.lock import baseimage
from jaxstack.lock.locker import Locker
from jaxstack.matrix import Matrix, Stack
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.spec import ImageSpec

T = TypeVar("T")
MAX_REPAIRS = 64


@dataclass(frozen=True)
class Build:
    stack: Stack
    spec: ImageSpec
    image: Image
    engine: str
    base: str
    """The base's digest."""
    refreshed: bool
    """Whether `--refresh-base` asked for it."""


class Project:
    def __init__(self, matrix: Matrix, cache: Cache, *, refresh_base: bool = False) -> None:
        self.matrix, self.cache = matrix, cache
        self.store = Store(cache)
        self.locker = Locker(cache, matrix.stacks.values())
        self.bases = Bases(self.store, refresh_base)

    def lock_state(self, stack: Stack) -> str:
        state = self.locker.state(stack)
        return "stale" if state == "current" and not baseimage.is_current(stack) else state

    def awaits_first_use(self, stack: Stack) -> bool:
        """TPU stacks ship without a lock, as not every index serves libtpu."""
        return stack.device.kind == "tpu" and self.lock_state(stack) == "missing"

    def lock(self, stack: Stack, *, locked: bool = False) -> None:
        if locked and (state := self.lock_state(stack)) != "current":
            raise JaxstackError(f"the lock of {stack.name} is {state}. Run `jaxstack lock {stack.name}`.")
        self.locker.ensure(stack)
        baseimage.record(self.cache, stack, refresh=self.bases.refresh and not locked)

    def render(self, stack: Stack, *, stage: bool = False, quiet: bool = False) -> ImageSpec:
        described = spec.of(stack, self.locker)
        changed = render.write(stack, described, self.locker.inputs(stack), stage=stage)
        if changed and not quiet:
            progress.say(f"  wrote {', '.join(changed)} in images/{stack.name}")
        return described

    def stale_files(self, stack: Stack) -> list[str]:
        return render.stale(
            stack, render.generated(stack, spec.of(stack, self.locker), self.locker.inputs(stack))
        )

    def recorded(self, stack: Stack, described: ImageSpec | None = None) -> Build | None:
        """The last build of today's inputs, whether or not the cache still has its layers."""
        if self.lock_state(stack) != "current":
            return None
        described = described or spec.of(stack, self.locker)
        if not (record := self.cache.recall("builds", described.digest)):
            return None
        image = Image.from_record(record["image"])
        return Build(stack, described, image, record["engine"], record["base"], record["refreshed"])

    def built(self, stack: Stack, described: ImageSpec | None = None) -> Build | None:
        """The image of today's inputs, if the cache has it."""
        if not (build := self.recorded(stack, described)) or not (base := self.bases.cached(build.spec)):
            return None
        return build if build.base == base.image.digest and self.store.has(build.image.layers) else None

    def build(self, stack: Stack, engine: str | None = None, *, locked: bool = False) -> Build:
        """Lock, render and build, each only if needed. With no `engine`, any engine's image will do."""
        render.refuse_hand_edits(stack)
        self.lock(stack, locked=locked)
        described = self.render(stack)
        if engine == "direct" and described.needs_docker:
            raise InputError(
                f"{stack.name} has {described.needs_docker}, which only `--engine docker` can build."
            )
        wanted = (
            engine if engine in ("direct", "docker") else "docker" if described.needs_docker else "direct"
        )
        build = None if self.bases.refresh else self.built(stack, described)
        if build and (engine is None or build.engine == wanted):
            progress.say(f"{stack.name}: up to date ({build.engine} engine)")
            return build
        reason = f", for {described.needs_docker}" if described.needs_docker else ""
        progress.say(f"{stack.name}: building with the {wanted} engine{reason}")
        if wanted == "direct":
            from jaxstack.image import direct

            image = direct.build(self.bases, described)
        else:
            from jaxstack.image import docker

            image = docker.build(self.bases, described, render.dockerfile(described, stack.name))
        build = Build(
            stack, described, image, wanted, self.bases.get(described).image.digest, self.bases.refresh
        )
        record = {
            "image": image.to_record(),
            "engine": wanted,
            "base": build.base,
            "refreshed": build.refreshed,
        }
        self.cache.remember("builds", described.digest, record)
        return build

    def report(self, build: Build) -> Report | None:
        """The last report on this very image and today's checks."""
        record = self.cache.recall("reports", _report_key(build))
        return Report.from_dict(record) if record else None

    def state(self, stack: Stack) -> dict[str, Any]:
        """How far the stack has come, without doing any work."""
        build = self.built(stack)
        report = build and self.report(build)
        return {
            "name": stack.name,
            "jax": stack.jax,
            "device": stack.device.name,
            "python": stack.python,
            "platform": str(stack.platform),
            "workload": stack.workload,
            "lock": self.lock_state(stack),
            "digest": build and build.image.digest,
            "size": build and build.image.size,
            "checks": report and verdict(stack, report),
        }

    def test(self, build: Build) -> Report:
        from jaxstack.checks import suite

        runtime = "docker" if build.engine == "docker" else None
        report = suite.run(self.store, build.image, build.stack.device, workload.of(build.stack), runtime)
        self.cache.remember("reports", _report_key(build), report.to_dict())
        return report


def unproven(stack: Stack, report: Report) -> list[str]:
    """The checks that this stack requires and that did not pass."""
    passed = {check.name for check in report.checks if check.status == "pass"}
    required = [*stack.device.required_checks, *(check.name for check in workload.of(stack))]
    return [name for name in required if name not in passed]


def verdict(stack: Stack, report: Report) -> str:
    """`pass` means fit to publish."""
    return "fail" if not report.ok else "unverified" if unproven(stack, report) else "pass"


def _report_key(build: Build) -> str:
    return key_of(build.image.digest, [check.digest for check in workload.of(build.stack)])


def mending(work: Callable[[], T]) -> T:
    """Do `work`, and again each time that it finds and removes something damaged in the cache."""
    for _ in range(MAX_REPAIRS):
        try:
            return work()
        except CorruptCacheError as error:
            progress.say(f"{error} Making it again.")
    return work()
