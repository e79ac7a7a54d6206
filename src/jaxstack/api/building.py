"""Stack -> Image, with each result recorded in the cache."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from jaxstack.api import locking
from jaxstack.base import bases
from jaxstack.base.model import Base
from jaxstack.cache import tracing
from jaxstack.engines import build as builds
from jaxstack.engines.build import Build
from jaxstack.errors import CorruptCacheError, InputError, SourceChangedError
from jaxstack.host import parallel, progress
from jaxstack.matrix import Matrix, Stack
from jaxstack.oci.layer import announce
from jaxstack.oci.store import Store
from jaxstack.publish.team import TeamStore
from jaxstack.spec import ImageSpec, render
from jaxstack.wheels.built import build_wheels

T = TypeVar("T")
_MOST_RESTARTS = {CorruptCacheError: 64, SourceChangedError: 2}


def restart_on_change(work: Callable[[], T]) -> T:
    """Do `work`, and again each time that it removes something damaged, or a file is saved under it."""
    restarts: Counter[type] = Counter()
    while True:
        try:
            return work()
        except (CorruptCacheError, SourceChangedError) as error:
            restarts[kind := type(error)] += 1
            if restarts[kind] > _MOST_RESTARTS[kind]:
                raise
            progress.say(f"{error} {'Making it' if kind is CorruptCacheError else 'Starting'} again.")


def lock_and_build(
    store: TeamStore,
    matrix: Matrix,
    stack: Stack,
    engine: str | None = None,
    locked: bool = False,
    since: float = 0,
) -> Build:
    """Lock, render and build, each only if needed."""
    store.focus(stack.name)
    render.refuse_hand_edits(stack)
    locks = locking.lock(store, matrix, stack, locked=locked, refresh_base=bool(since))
    return build(store, stack, locking.render_files(store, stack, locks, remember=True), engine, since)


def build(store: Store, stack: Stack, spec: ImageSpec, engine: str | None = None, since: float = 0) -> Build:
    """The spec's image, from the cache if it is there. A base made before `since` is made again."""
    wanted = _choose_engine(spec, engine)
    earlier = None if since else builds.read_record(store, stack, spec)
    if earlier and is_whole(store, earlier) and (engine is None or earlier.engine == wanted):
        spec = build_wheels(store, spec)
        if spec.inputs == earlier.inputs:
            progress.say(f"{stack.name}: up to date ({earlier.engine} engine)")
            return earlier
    reason = f", for {spec.needs_docker}" if spec.needs_docker else ""
    progress.say(f"{stack.name}: building with the {wanted} engine{reason}")
    with tracing() as trace:
        base = _obtain_base(store, spec, since)
        announce(base.image.layers)
        spec = build_wheels(store, spec)
        if wanted == "direct":
            from jaxstack.engines import direct

            image = direct.build(spec, base, store)
        elif found := builds.find_image(store, spec, base.image.digest, wanted):
            image = found
        else:
            from jaxstack.engines import docker

            image = docker.build(spec, base, store)
    return builds.record(store, Build(stack, spec, image, wanted, base.image.digest, bool(since)), trace)


def _choose_engine(spec: ImageSpec, engine: str | None) -> str:
    if engine not in (None, "auto", "direct", "docker"):
        raise InputError(f"`{engine}` is not an engine. Choose from: auto, direct, docker.")
    if engine == "direct" and spec.needs_docker:
        raise InputError(f"{spec.name} has {spec.needs_docker}, which only `--engine docker` can build.")
    return "docker" if engine == "docker" or spec.needs_docker else "direct"


def _obtain_base(store: Store, spec: ImageSpec, since: float) -> Base:
    if not since and (base := bases.find(store, spec)):
        return base
    with parallel.Pool(1) as meanwhile:
        if spec.base.debian and not since:
            from jaxstack.wheels import layers

            # Setting Debian up leaves the network and a core idle. An error here recurs in the engine.
            meanwhile.submit(lambda: layers.install(store, build_wheels(store, spec), bases.DEBIAN_LAYERS))
        base = bases.get(store, spec, since)
    if since:
        bases.add_packages(store, base, spec.workload_apt, since)
    return base


def is_whole(store: Store, build: Build) -> bool:
    """Whether the cache has all of the build's layers, and its base is still the current one."""
    base = bases.read_cached(store, build.spec)
    return base is not None and base.image.digest == build.base and build.image.is_readable


def rebuild_missing_layers(store: Store, earlier: Build) -> Build:
    """The build with any lost layers made again. Its digest may then differ, as with a new base."""
    if earlier.image.is_readable:
        return earlier
    progress.say(
        f"{earlier.stack.name}: a layer of the image is damaged, or gone from the cache or the registry"
    )
    return replace(build(store, earlier.stack, earlier.spec, earlier.engine), refreshed=earlier.refreshed)
