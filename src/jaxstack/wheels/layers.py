"""A lock's wheels as layers. The missing ones are made while their wheels download."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from jaxstack.cache import Table, key_of
from jaxstack.errors import JaxstackError
from jaxstack.host import parallel, progress
from jaxstack.oci.formats import LAYER_FORMAT
from jaxstack.oci.layer import Layer, announce
from jaxstack.oci.store import Store
from jaxstack.oci.writer import new_layer
from jaxstack.spec import ImageSpec
from jaxstack.wheels import grouping
from jaxstack.wheels.supply import Supply, Wheel, WheelAbsentError

if TYPE_CHECKING:
    from jaxstack.base.bytecode import Compilers

Group = tuple[Wheel, ...]
_SLOTS = parallel.Slots()
_STRAY = re.compile(
    r"opt/venv/lib/python[^/]+/site-packages/"
    r"((benchmarks|docs?|examples|scripts|tests?)/|(LICENSE|README|NOTICE)[^/]*$)"
)
"""What many wheels ship by mistake, and no job uses. There the later wheel wins, as with pip."""


@dataclass(frozen=True)
class _Packed:
    layer: Layer
    contents: dict[str, dict[str, str]]
    """For each package, its files' fingerprints by path."""


WHEEL_LAYERS = Table(
    "layers",
    _Packed,
    lambda packed: [packed.layer.digest],
    shared=True,
    product=lambda packed: packed.layer.digest,
)


@dataclass(frozen=True)
class Installed:
    of_stack: list[Layer]
    of_workload: list[Layer]
    versions: dict[str, str]

    @property
    def layers(self) -> list[Layer]:
        return self.of_stack + self.of_workload


_INSTALLED = Table("installed", Installed, lambda installed: [layer.digest for layer in installed.layers])


def install(store: Store, spec: ImageSpec, base_layers: int) -> Installed:
    """The result is kept whole, so that an edit to a copied file reads one record, not each package's."""

    def make() -> Installed:
        needed: set[str] = set()
        while True:
            try:
                return _install(Supply(store, spec, needed), base_layers)
            except WheelAbsentError as absent:
                needed.add(absent.sha256)

    key = key_of(LAYER_FORMAT, base_layers, spec.digest_without_copied, spec.built)
    return store.get_or_make(
        _INSTALLED, key, make, lambda installed: all(layer.is_readable for layer in installed.layers)
    )


def _install(supply: Supply, base_layers: int) -> Installed:
    from jaxstack.wheels import sourcebuild

    spec = supply.spec
    wheels = {wheel.pin.name: wheel for wheel in sourcebuild.obtain_wheels(supply, spec.lock.pins.values())}
    sizes = {name: wheel.artifact.size for name, wheel in wheels.items()}
    built, local = [name for name, wheel in wheels.items() if wheel.built], spec.projects
    tiers = [
        grouping.split({name: sizes[name] for name in tier}, base_layers, built, local) for tier in spec.tiers
    ]
    above = grouping.sort(tiers.pop(), sizes, local) if spec.workload else []
    below = grouping.sort([names for tier in tiers for names in tier], sizes, local)
    packed = _pack(supply, [tuple(wheels[name] for name in names) for names in below + above])
    _refuse_clashes(packed)
    layers = [each.layer for each in packed]
    versions = {name: wheel.version for name, wheel in wheels.items()}
    return Installed(layers[: len(below)], layers[len(below) :], versions)


def _key(spec: ImageSpec, group: Group) -> str:
    wheels = [(wheel.artifact.sha256, str(wheel.pin.origin)) for wheel in group]
    return key_of(LAYER_FORMAT, spec.python, spec.compression, wheels)


def _pack(supply: Supply, groups: Sequence[Group]) -> list[_Packed]:
    store, spec = supply.store, supply.spec
    done = {
        group: packed
        for group in groups
        if (packed := store.find(WHEEL_LAYERS, _key(spec, group), lambda packed: packed.layer.is_readable))
    }
    announce(packed.layer for packed in done.values())
    if missing := [group for group in groups if group not in done]:
        from jaxstack.base.bytecode import Compilers
        from jaxstack.index import ranges

        wheels = [wheel for group in missing for wheel in group]
        label = f"making {len(missing)} of {len(groups)} layers from {len(wheels)} wheels"
        large = sum(wheel.artifact.size >= ranges.LARGE for wheel in wheels)  # These mostly wait their turn.
        with (
            Compilers(store, spec.python) as compilers,
            progress.step(label, sum(wheel.artifact.size for wheel in wheels)) as advance,
            parallel.Pool(len(missing)) as packers,
            parallel.Pool(parallel.CONNECTIONS + large) as fetchers,
        ):
            paths = {wheel: fetchers.submit(supply.fetch, wheel, advance) for wheel in wheels}
            made = packers.each(lambda group: _make(store, spec, compilers, group, paths), missing)
        done.update(zip(missing, made, strict=True))
    return [done[group] for group in groups]


def _make(
    store: Store, spec: ImageSpec, compilers: "Compilers", group: Group, paths: Mapping[Wheel, "Future[Path]"]
) -> _Packed:
    from jaxstack.base.bytecode import SOURCE_TIME
    from jaxstack.wheels.install import Installation

    key, files = _key(spec, group), {wheel: paths[wheel].result() for wheel in group}
    comment = " ".join(f"{wheel.pin.name}=={wheel.version}" for wheel in group)
    size = sum(wheel.artifact.size for wheel in group)
    with _SLOTS.take(size), new_layer(store, spec.compression, comment, SOURCE_TIME) as layer:
        started = {
            wheel.pin.name: Installation(files[wheel], layer, compilers, wheel.metadata) for wheel in group
        }
        for installation in started.values():
            installation.finish()
        packed = _Packed(
            replace(layer.finish(), key=key), {name: each.contents for name, each in started.items()}
        )
    announce([packed.layer])
    return store.put(WHEEL_LAYERS, key, packed)


def _refuse_clashes(packed: Iterable[_Packed]) -> None:
    """pip lets the last wheel win, which is how one CUDA library ends up under another's name."""
    owners: dict[str, tuple[str, str]] = {}
    clashes: dict[tuple[str, str], list[str]] = {}
    for each in packed:
        for name, contents in each.contents.items():
            for path, fingerprint in contents.items():
                owner, earlier = owners.setdefault(path, (name, fingerprint))
                if earlier != fingerprint and not _STRAY.match(path):
                    clashes.setdefault((owner, name), []).append(path)
    folders = {posixpath.dirname(path): name for path, (name, _) in owners.items()}
    for folder, name in folders.items():
        while folder:
            if folder in owners:
                clashes.setdefault((owners[folder][0], name), []).append(folder)
            folder = folder.rpartition("/")[0]
    if clashes:
        lines = [
            f"{' and '.join(sorted(pair))} write different content to /{paths[0]}"
            + (f" and {len(paths) - 1} more paths." if paths[1:] else ".")
            for pair, paths in clashes.items()
        ]
        raise JaxstackError("\n".join([*lines, "Name one of each pair in `exclude`."]))
