"""Fitting a stack around the project's own lock, whose versions, origins and hashes all stay."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxstack.cache import Cache
from jaxstack.errors import InputError
from jaxstack.host import parallel
from jaxstack.index import lockfiles, urls
from jaxstack.index.client import Index
from jaxstack.index.formats import Formats
from jaxstack.lock import accelerators
from jaxstack.matrix import Stack, values
from jaxstack.pins import artifacts, format
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Archive, Git, Local
from jaxstack.readers import lockedfiles, projectsettings
from jaxstack.readers.declared import Declared, ProjectLock
from jaxstack.readers.importers import poetry, pylock, uvlock
from jaxstack.readers.importers.model import Imported, local
from jaxstack.readers.pyproject import Pyproject
from jaxstack.solver import resolvers


def read(cache: Cache, index: Index, inputs: Declared, lock: ProjectLock, *, check: bool = True) -> Imported:
    """Without `check`, uv is not asked whether its lock is up to date."""
    pyproject = Pyproject.of(lock.folder)
    if not pyproject.runs_on(inputs.python):
        raise InputError(
            f"{pyproject} needs Python {pyproject.pythons}, not {inputs.python}. Set `python` in the matrix."
        )
    try:
        if lock.path.name == "uv.lock":
            found = uvlock.read(cache, index, inputs, lock, check=check)
        else:
            found = (poetry if lock.path.name == "poetry.lock" else pylock).read(inputs, lock)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{os.path.relpath(lock.path)} is not a sound lock: {error!r}") from None
    itself = local(inputs, lock, lock.folder)
    pins = {
        name: pin for name, pin in found.pins.items() if lock.project != "left out" or pin.origin != itself
    }
    if lock.project == "installed" and not any(pin.origin == itself for pin in pins.values()):
        if not pyproject.name:
            raise InputError(f"{pyproject} gives the project no name. Add one under [project].")
        pins[pyproject.name] = Pin(pyproject.name, origin=itself)
    # uv locks no user name but `git`, and takes any other from the pyproject.toml when it installs.
    return replace(found, pins=format.restore_ssh_users(pins, pyproject.list_urls()))


def applied(cache: Cache, index: Index, stack: Stack, inputs: Declared) -> tuple[Declared, dict[str, Pin]]:
    """What is left to resolve within the locks' versions, and the locks' own pins."""
    pins: dict[str, Pin] = {}
    for lock in inputs.locks:
        found, shown = read(cache, index, inputs, lock), os.path.relpath(lock.path)
        _refuse_other_jax(stack, found.pins, shown)
        for name in pins.keys() & found.pins.keys():
            if pins[name].requirement != found.pins[name].requirement:
                raise InputError(
                    f"{shown} has {found.pins[name].requirement}, and another lock of {stack.name} has "
                    f"{pins[name].requirement}. Make the locks agree, or use one."
                )
        overridden = {
            canonicalize_name(Requirement(line).name) for line in inputs.overrides
        } & found.pins.keys()
        kept = accelerators.without(found.pins, stack.device, inputs.exclude, has_graph=found.has_graph)
        kept = {name: pin for name, pin in kept.items() if name not in overridden}
        kept = _settle_files(cache, index, inputs, lock, kept)
        # With no graph, the resolver finds the NVIDIA wheels that are needed.
        follows = not found.has_graph and any(map(accelerators.is_cuda_library, found.pins.keys() - kept))
        asked = [pin.requirement for pin in kept.values() if follows and not pin.origin]
        versions = {
            **found.versions,
            **{name: pin.version for name, pin in found.pins.items() if pin.version},
        }
        versions = {name: version for name, version in versions.items() if name not in overridden}
        if "jax" not in found.pins:
            versions = {name: each for name, each in versions.items() if name not in accelerators.JAX_FAMILY}
        elsewhere = [name for name, pin in kept.items() if pin.origin]
        inputs = replace(
            inputs,
            requirements=(*inputs.requirements, *asked, *sorted(overridden)),
            constraints=(*inputs.constraints, *(f"{name}=={version}" for name, version in versions.items())),
            overrides=(
                *inputs.overrides,
                *(
                    line
                    for line in found.overrides
                    if canonicalize_name(Requirement(line).name) not in overridden
                ),
            ),
            exclude=(*inputs.exclude, *elsewhere),
            dates={**inputs.dates, **dict.fromkeys(versions, values.ANY_DATE)},
        )
        pins |= kept
    return inputs, pins


def _settle_files(
    cache: Cache, index: Index, inputs: Declared, lock: ProjectLock, pins: Mapping[str, Pin]
) -> dict[str, Pin]:
    """The pins with a SHA-256 for each file that the project's lock and its options on binaries allow."""
    shown, formats = (
        os.path.relpath(lock.path),
        projectsettings.collect_formats(inputs.project_settings, lock.path),
    )
    files: dict[str, list[lockfiles.LockedFile]] = {name: [] for name in pins}
    for file in lockfiles.list_files(lock.path):
        files.get(file.package, []).append(file)
    _refuse_unusable_git(pins, shown)
    lockedfiles.check_local_pins(cache, inputs, pins.values())
    from_source = frozenset(name for name in pins if not formats.allows(name, wheel=True))
    pins = {**pins, **{name: _drop_wheels(pins[name], files[name], shown) for name in from_source}}
    fetched = {name: pin for name, pin in pins.items() if isinstance(pin.origin, Archive | None)}
    if unhashed := [pin for pin in fetched.values() if not pin.hashes]:
        # Without their dependencies, as the lock has decided those.
        alone = Declared(
            inputs.root, inputs.python, inputs.platform, inputs.as_of, (), sources=inputs.sources
        )
        alone = replace(
            alone,
            requirements=tuple(pin.requirement for pin in unhashed),
            dates={pin.name: values.ANY_DATE for pin in unhashed},
            formats=Formats(from_source),
            env=inputs.env,
        )
        found = resolvers.resolve(cache, index, alone, (), "uv", (), "--no-deps")
        fetched |= {pin.name: replace(found[pin.name], via=pin.via) for pin in unhashed}
    downloads = artifacts.downloads_for(cache, inputs)
    with parallel.Pool(parallel.CONNECTIONS) as pool:
        checked = pool.each(
            lambda pin: lockedfiles.check_pin(downloads, lock.path, pin, files[pin.name]), fetched.values()
        )
    return {**pins, **{pin.name: pin for pin in checked}}


def _drop_wheels(pin: Pin, files: Iterable[lockfiles.LockedFile], shown: str) -> Pin:
    sources = [file for file in files if not file.filename.endswith(".whl")]
    is_folder = isinstance(pin.origin, Local) and not pin.origin.path.endswith(".whl")
    if not (sources or is_folder or isinstance(pin.origin, Git)):
        raise InputError(
            f"{shown} has only wheels of {pin.name}, which the project's `no-binary` forbids. Leave "
            "it out of that setting."
        )
    allowed = {file.hashes.get("sha256") for file in sources}
    return replace(pin, hashes=tuple(each for each in pin.hashes if each in allowed))


def _refuse_unusable_git(pins: Mapping[str, Pin], shown: str) -> None:
    for name, origin in ((name, pin.origin) for name, pin in pins.items() if isinstance(pin.origin, Git)):
        if origin.needs_lfs:
            raise InputError(
                f"{shown}: jaxstack cannot honour `lfs = true` for {name}. Make its repository a submodule "
                "and name it by `path`, or use a wheel of it."
            )
        if urls.OTHER_LOGIN.search(origin.url):
            raise InputError(
                f"{shown}: the URL of {name} has a login, which only an http(s) URL can have. Remove it."
            )


def merged(resolved: Mapping[str, Pin], locked: Mapping[str, Pin]) -> list[Pin]:
    pins = {**resolved, **locked}
    return [replace(pin, via=tuple(name for name in pin.via if name in pins)) for pin in pins.values()]


def _refuse_other_jax(stack: Stack, pins: Mapping[str, Pin], shown: str) -> None:
    if (pin := pins.get("jax")) and (not pin.version or Version(pin.version) != Version(stack.jax)):
        stack_instead = (
            f"Put the workload on jax{pin.version}-{stack.device.name}, or lock" if pin.version else "Lock"
        )
        raise InputError(
            f"{stack.where('workload')}: {shown} has {pin.requirement} for Python {stack.python}, and "
            f"{stack.name} has jax {stack.jax}. {stack_instead} the project with jax=={stack.jax}."
        )
