"""ImageSpec -> Image -> Report, with each result recorded in the cache."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from jax_doctor.results import Report, Result
from jaxstack.base import bases
from jaxstack.base.model import Base
from jaxstack.cache import tracing
from jaxstack.checks import reuse, waivers, workload
from jaxstack.checks.verdict import REPORTS, report_key, verdict
from jaxstack.engines import build as builds
from jaxstack.engines.build import Build
from jaxstack.errors import CorruptCacheError, InputError, JaxstackError
from jaxstack.host import parallel, progress
from jaxstack.matrix import Stack
from jaxstack.oci.store import Store
from jaxstack.spec import ImageSpec
from jaxstack.wheels.built import with_built

T = TypeVar("T")
MAX_REPAIRS = 64


class ImageChangedError(JaxstackError):
    """A lost layer was made again with other bytes, so the image is no longer the one that was asked for."""


def build(store: Store, stack: Stack, spec: ImageSpec, engine: str | None = None, since: float = 0) -> Build:
    """The spec's image, from the cache if it is there. A base made before `since` is made again."""
    if engine not in (None, "auto", "direct", "docker"):
        raise InputError(f"`{engine}` is not an engine. Choose from: auto, direct, docker.")
    if engine == "direct" and spec.needs_docker:
        raise InputError(f"{stack.name} has {spec.needs_docker}, which only `--engine docker` can build.")
    wanted = engine if engine in ("direct", "docker") else "docker" if spec.needs_docker else "direct"
    earlier = None if since else builds.recorded(store.cache, stack, spec)
    if earlier and is_whole(store, earlier) and (engine is None or earlier.engine == wanted):
        spec = with_built(store, spec)
        if spec.inputs == earlier.inputs:
            progress.say(f"{stack.name}: up to date ({earlier.engine} engine)")
            return earlier
    reason = f", for {spec.needs_docker}" if spec.needs_docker else ""
    progress.say(f"{stack.name}: building with the {wanted} engine{reason}")
    with tracing() as trace:
        base = _base(store, spec, since)
        store.announce(base.image.layers)
        spec = with_built(store, spec)
        if wanted == "direct":
            from jaxstack.engines import direct

            image = direct.build(spec, base, store)
        elif found := builds.published(store, spec, base.image.digest, wanted):
            image = found
        else:
            from jaxstack.engines import docker

            image = docker.build(spec, base, store)
    return builds.record(
        store.cache, Build(stack, spec, image, wanted, base.image.digest, bool(since)), trace
    )


def _base(store: Store, spec: ImageSpec, since: float) -> Base:
    if not since and (base := bases.found(store, spec)):
        return base
    with parallel.Pool(1) as meanwhile:
        if spec.base.debian and not since:
            from jaxstack.wheels import layers

            # Setting Debian up leaves the network and a core idle. An error here recurs in the engine.
            meanwhile.submit(lambda: layers.install(store, with_built(store, spec), bases.DEBIAN_LAYERS))
        base = bases.get(store, spec, since)
    if since:
        bases.with_packages(store, base, spec.workload_apt, since)
    return base


def is_whole(store: Store, build: Build) -> bool:
    """Whether the cache has all of the build's layers, and its base is still the current one."""
    base = bases.cached(store, build.spec)
    return base is not None and base.image.digest == build.base and store.has(build.image.layers)


def restored(store: Store, earlier: Build) -> Build:
    """The build with any lost layers made again. Its digest may then differ, as with a new base."""
    if store.has(earlier.image.layers):
        return earlier
    progress.say(
        f"{earlier.stack.name}: a layer of the image is damaged, or gone from the cache or the registry"
    )
    return replace(build(store, earlier.stack, earlier.spec, earlier.engine), refreshed=earlier.refreshed)


def check(store: Store, build: Build, *, again: bool = True) -> Report:
    """Run the checks. Without `again`, only those whose earlier results a change can have affected."""
    stack, own = build.stack, workload.read_checks(build.stack)
    key, runtime = report_key(build, own), "docker" if build.engine == "docker" else None

    # The registry is asked only where its answer could save fetching layers.
    look = store.cache.find if own and not all(map(store.holds, build.image.layers)) else store.cache.get
    if not again and (stored := look(REPORTS, key)):
        report = waivers.applied(stack, stored)
        if verdict(stack, report) == "pass":
            return report
    with tracing() as trace:
        memory = reuse.Memory(store, build)
        whole = None if again else memory.whole()
        earlier = whole or (None if again else memory.unaffected())
        results: tuple[Result, ...] = ()
        if own or not whole:
            from jaxstack.checks import suite

            options = [f"--watch={module}" for module in memory.local_modules] if not whole else []
            options += [f"--skip={name}" for name in earlier.names] if earlier else []
            results = suite.run(
                store, build.image, None if whole else stack.device, own, runtime, options
            ).checks
        if earlier:
            share = "jax-doctor's results" if whole else f"{len(earlier.names)} of jax-doctor's results"
            progress.say(f"  reusing {share} from {earlier.image[:19]}")
            results = (*earlier.results, *results)
        if not whole:
            names = {each.name for each in own}
            memory.keep(
                tuple(each for each in results if each.name not in names), runtime, all_ran=not earlier
            )
        results += (earlier.note,) if earlier else ()
    return waivers.applied(stack, store.cache.put(REPORTS, key, Report(results), trace))


def retrying(work: Callable[[], T]) -> T:
    """Do `work`, and again each time that it finds and removes something damaged in the cache."""
    for _ in range(MAX_REPAIRS):
        try:
            return work()
        except CorruptCacheError as error:
            progress.say(f"{error} Making it again.")
    return work()
