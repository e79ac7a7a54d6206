"""The pins of a project's own lock, with the files that it allows."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

from jaxstack.cache import Cache
from jaxstack.errors import InputError
from jaxstack.host import parallel
from jaxstack.index import lockfiles, urls
from jaxstack.index.client import Index
from jaxstack.index.formats import Formats
from jaxstack.matrix import values
from jaxstack.pins import artifacts, format
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Archive, Git, Local
from jaxstack.readers import lockedfiles, projectsettings
from jaxstack.readers.declared import Declared, ProjectLock
from jaxstack.readers.importers import poetry, pylock, uvlock
from jaxstack.readers.importers.model import Imported, locate
from jaxstack.readers.pyproject import Pyproject
from jaxstack.solver import resolvers
from jaxstack.solver.problem import Problem


def read(
    cache: Cache, index: Index, declared: Declared, lock: ProjectLock, *, check: bool = True
) -> Imported:
    """Without `check`, uv is not asked whether its lock is up to date."""
    pyproject = Pyproject.read(lock.folder)
    if not pyproject.runs_on(python := declared.python):
        raise InputError(
            f"{pyproject} needs Python {pyproject.pythons}, not {python}. Set `python` in the matrix."
        )
    try:
        if lock.path.name == "uv.lock":
            found = uvlock.read(cache, index, declared, lock, check=check)
        else:
            found = (poetry if lock.path.name == "poetry.lock" else pylock).read(declared, lock)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{os.path.relpath(lock.path)} is not a sound lock: {error!r}") from None
    itself = locate(declared, lock, lock.folder)
    is_left_out = lock.project == "left out"
    pins = {name: pin for name, pin in found.pins.items() if not (is_left_out and pin.origin == itself)}
    if lock.project == "installed" and not any(pin.origin == itself for pin in pins.values()):
        if not pyproject.name:
            raise InputError(f"{pyproject} gives the project no name. Add one under [project].")
        pins[pyproject.name] = Pin(pyproject.name, origin=itself)
    # uv locks no user name but `git`, and takes any other from the pyproject.toml when it installs.
    return replace(found, pins=format.restore_ssh_users(pins, pyproject.list_urls()))


def settle_files(
    cache: Cache, index: Index, declared: Declared, lock: ProjectLock, pins: Mapping[str, Pin]
) -> dict[str, Pin]:
    """The pins with a SHA-256 for each file that the project's lock and its options on binaries allow."""
    shown = os.path.relpath(lock.path)
    formats = projectsettings.collect_formats(declared.project_settings, lock.path)
    files: dict[str, list[lockfiles.LockedFile]] = {name: [] for name in pins}
    for file in lockfiles.list_files(lock.path):
        files.get(file.package, []).append(file)
    _refuse_unusable_git(pins, shown)
    lockedfiles.check_local_pins(cache, declared, pins.values())
    from_source = frozenset(name for name in pins if not formats.allows(name, wheel=True))
    pins = {**pins, **{name: _drop_wheels(pins[name], files[name], shown) for name in from_source}}
    fetched = {name: pin for name, pin in pins.items() if isinstance(pin.origin, Archive | None)}
    if unhashed := [pin for pin in fetched.values() if not pin.hashes]:
        # Without their dependencies, as the lock has decided those.
        alone = Problem(
            *(declared.root, declared.python, declared.platform, declared.as_of),
            requirements=tuple(pin.requirement for pin in unhashed),
            dates={pin.name: values.ANY_DATE for pin in unhashed},
            sources=declared.sources,
            formats=Formats(from_source),
            env=declared.env,
            no_deps=True,
        )
        found = resolvers.solve(cache, index, alone)
        fetched |= {pin.name: replace(found[pin.name], via=pin.via) for pin in unhashed}
    downloads = artifacts.open_downloads(cache, declared)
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
