"""The direct engine: joins cached layers, and makes those that are missing while their wheels download."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass
from pathlib import Path

from jaxstack import __version__, parallel, progress
from jaxstack.cache import key_of
from jaxstack.errors import JaxstackError
from jaxstack.files import File
from jaxstack.image import grouping, metadata
from jaxstack.image.base import DEBIAN_LAYERS, SYSTEM_PATH, Bases
from jaxstack.image.bytecode import SOURCE_TIME, Compilers
from jaxstack.image.supply import Supply, Wheel
from jaxstack.image.wheels import Installation
from jaxstack.oci.model import Image, Layer
from jaxstack.oci.store import Store
from jaxstack.oci.writer import new_layer
from jaxstack.spec import INPUTS_LABEL, ImageSpec

Group = tuple[Wheel, ...]
_SLOTS = parallel.Slots()


@dataclass(frozen=True)
class _Packed:
    layer: Layer
    contents: Mapping[str, Mapping[str, str]]
    """For each package, its files' fingerprints by path."""


def build(bases: Bases, spec: ImageSpec) -> Image:
    image = installed(bases, spec)
    if spec.copied:
        image = image.with_layers([_file_layer(bases.store, spec, spec.copied, "copied files")])
    return image.with_settings(
        {"PATH": ":".join([*spec.path, image.env.get("PATH", SYSTEM_PATH)]), **spec.env},
        {**spec.labels, INPUTS_LABEL: spec.digest},
        User="root",
        Entrypoint=None,
        Cmd=["bash"],
        **({"WorkingDir": spec.workdir} if spec.workdir else {}),
    )


def installed(bases: Bases, spec: ImageSpec) -> Image:
    """The base with the venv complete, but none of the spec's settings or copied files."""
    supply = Supply(bases, spec)
    if spec.base.debian and not bases.cached(spec):
        # Setting Debian up leaves the network and a core idle. An error here is met again below.
        with parallel.Pool(1) as meanwhile:
            meanwhile.submit(_wheel_layers, supply, DEBIAN_LAYERS)
            bases.get(spec)
    base = bases.get(spec)
    of_stack, of_workload, versions = _wheel_layers(supply, len(base.image.layers))
    system = bases.with_packages(base, spec.workload_apt, spec.python)
    described = metadata.files(bases.store.cache, system, spec, versions)
    # A workload's layers lie on top of its stack's, as Docker shares only a common bottom of layers.
    return base.image.with_layers(
        [
            *of_stack,
            *system.image.layers[len(base.image.layers) :],
            *of_workload,
            _file_layer(bases.store, spec, described, "venv, lock and jax-doctor"),
        ]
    )


def _wheel_layers(supply: Supply, base_layers: int) -> tuple[list[Layer], list[Layer], dict[str, str]]:
    """The stack's layers, the workload's, and each package's version."""
    spec = supply.spec
    wheels = {wheel.pin.name: wheel for wheel in supply.wheels(spec.lock.pins.values())}
    sizes = {name: wheel.artifact.size for name, wheel in wheels.items()}
    tiers = [grouping.groups({name: sizes[name] for name in tier}, base_layers) for tier in spec.tiers]
    above = grouping.ordered(tiers.pop(), sizes) if spec.workload else []
    below = grouping.ordered([names for tier in tiers for names in tier], sizes)
    packed = _pack(supply, [tuple(wheels[name] for name in names) for names in below + above])
    _refuse_clashes(packed)
    layers = [each.layer for each in packed]
    return layers[: len(below)], layers[len(below) :], {name: wheel.version for name, wheel in wheels.items()}


def _key(spec: ImageSpec, group: Group) -> str:
    wheels = [(wheel.artifact.sha256, wheel.pin.url) for wheel in group]
    return key_of(__version__, spec.python, spec.compression, wheels)


def _pack(supply: Supply, groups: Sequence[Group]) -> list[_Packed]:
    store, spec = supply.bases.store, supply.spec
    done = {}
    for group in groups:
        record = store.cache.recall("layers", _key(spec, group))
        if record and store.has([layer := Layer(**record["layer"])]):
            done[group] = _Packed(layer, record["contents"])
    if missing := [group for group in groups if group not in done]:
        wheels = [wheel for group in missing for wheel in group]
        label = f"making {len(missing)} of {len(groups)} layers from {len(wheels)} wheels"
        with (
            Compilers(store.cache, spec.python) as compilers,
            progress.step(label, sum(wheel.artifact.size for wheel in wheels)) as advance,
            parallel.Pool(len(missing)) as packers,
            parallel.Pool(parallel.CONNECTIONS) as fetchers,
        ):
            paths = {wheel: fetchers.submit(supply.fetch, wheel, advance) for wheel in wheels}
            made = packers.each(lambda group: _make(store, spec, compilers, group, paths), missing)
        done.update(zip(missing, made, strict=True))
    return [done[group] for group in groups]


def _make(
    store: Store, spec: ImageSpec, compilers: Compilers, group: Group, paths: Mapping[Wheel, "Future[Path]"]
) -> _Packed:
    files = {wheel: paths[wheel].result() for wheel in group}
    comment = " ".join(f"{wheel.pin.name}=={wheel.version}" for wheel in group)
    size = sum(wheel.artifact.size for wheel in group)
    with _SLOTS.taken(size), new_layer(store, spec.compression, comment, SOURCE_TIME) as layer:
        started = {
            wheel.pin.name: Installation(files[wheel], layer, compilers, wheel.metadata) for wheel in group
        }
        for installation in started.values():
            installation.finish()
        packed = _Packed(layer.finish(), {name: each.contents for name, each in started.items()})
    store.cache.remember(
        "layers", _key(spec, group), {"layer": asdict(packed.layer), "contents": packed.contents}
    )
    return packed


def _refuse_clashes(packed: Iterable[_Packed]) -> None:
    """pip lets the last wheel win, which is how one CUDA library ends up under another's name."""
    owners: dict[str, tuple[str, str]] = {}
    clashes: dict[tuple[str, str], list[str]] = {}
    for each in packed:
        for name, contents in each.contents.items():
            for path, fingerprint in contents.items():
                owner, earlier = owners.setdefault(path, (name, fingerprint))
                if earlier != fingerprint:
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


def _file_layer(store: Store, spec: ImageSpec, files: Iterable[File], comment: str) -> Layer:
    listed = sorted(files, key=lambda file: file.path)
    key = key_of(__version__, spec.compression, comment, [file.identity for file in listed])
    if (record := store.cache.recall("layers", key)) and store.has([cached := Layer(**record["layer"])]):
        return cached
    with new_layer(store, spec.compression, comment) as writer:
        for file in listed:
            file.add_to(writer)
        layer = writer.finish()
    store.cache.remember("layers", key, {"layer": asdict(layer)})
    return layer
