"""Wheels from source archives, git commits and local projects: built once, inside the image, offline."""

import json
import os
import tarfile
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import installer

from jaxstack import runtime
from jaxstack.base import bases
from jaxstack.cache import Table, key_of
from jaxstack.errors import JaxstackError
from jaxstack.host import parallel, platforms, process, progress, shipped
from jaxstack.lock import backend, format
from jaxstack.lock.artifacts import Artifact
from jaxstack.lock.format import Lock, Pin
from jaxstack.lock.inputs import Inputs
from jaxstack.lock.origins import Git, Local, subdirectory
from jaxstack.oci.model import EPOCH
from jaxstack.runtime import Job, Mount
from jaxstack.source.packages import LocalPackage
from jaxstack.wheels.supply import Supply, Wheel

_TOOLS = Table("build-tools", str)
_COMPILED = {".c", ".cc", ".cpp", ".cxx", ".pyx", ".f90"}


def wheels(supply: Supply, pins: Iterable[Pin]) -> list[Wheel]:
    """A wheel for each pin. Published ones are only chosen, not downloaded; the others are built."""
    listed = list(pins)
    with parallel.Pool(parallel.CONNECTIONS) as pool:
        chosen = pool.each(supply.published, listed)
    return [
        Wheel(pin, file) if file and file.is_wheel else Wheel(pin, _built(supply, pin, file), built=True)
        for pin, file in zip(listed, chosen, strict=True)
    ]


def _built(supply: Supply, pin: Pin, archive: Artifact | None) -> Artifact:
    spec, downloads = supply.spec, supply.downloads
    package = spec.projects[pin.name] if isinstance(pin.origin, Local) else None
    source = [pin.requirement, archive and archive.sha256, package and package.digest]
    system = [spec.python, str(spec.platform), spec.base.debian, spec.base.image, spec.apt, spec.workload_apt]
    key = key_of(source, system, dict(spec.env), spec.lock.as_of)

    def make() -> Artifact:
        with downloads.cache.scratch() as scratch:
            project = _obtain(supply, pin, archive, package, scratch / "source")
            return downloads.adopt(project if project.is_file() else _build(supply, pin, project, scratch))

    return supply.built(key, make)


def _obtain(
    supply: Supply, pin: Pin, archive: Artifact | None, package: LocalPackage | None, folder: Path
) -> Path:
    """The project's folder, or a local wheel, somewhere under `folder`."""
    folder.mkdir()
    if package:
        found = package.write_under(folder)
        return found if found.is_dir() or found.suffix == ".whl" else _unpack(found, folder / "unpacked")
    if isinstance(pin.origin, Git):
        return _check_out(supply, pin.origin, folder) / subdirectory(pin.origin)
    assert archive
    return _unpack(supply.downloads.fetch(pin, archive), folder) / subdirectory(pin.origin)


def _unpack(archive: Path, folder: Path) -> Path:
    """Without the archive's top folder. pip's unpacker is safe on Pythons whose tarfile has no filters."""
    from pip._internal.exceptions import PipError
    from pip._internal.utils.unpacking import unpack_file

    try:
        unpack_file(str(archive), str(folder))
    except (PipError, tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise JaxstackError(f"{archive.name} is not a sound source archive: {error}") from None
    return folder


def _check_out(supply: Supply, origin: Git, folder: Path) -> Path:
    """With its history and tags, from which many projects take their version."""
    url, commit = origin.url, origin.commit
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    for command in (
        ["init", "--quiet"],
        ["remote", "add", "origin", supply.spec.sources.with_logins(url)],
        ["fetch", "--quiet", "--tags", "origin", "+refs/heads/*:refs/remotes/origin/*"],
        ["fetch", "--quiet", "origin", commit],
        ["checkout", "--quiet", commit],
        ["submodule", "--quiet", "update", "--init", "--recursive"],
        ["remote", "set-url", "origin", url],
    ):
        process.run(["git", *command], env=env, cwd=folder)
    return folder


def _build(supply: Supply, pin: Pin, project: Path, scratch: Path) -> Path:
    spec, store = supply.spec, supply.store
    source = scratch / "source"
    has_native_code = any(path.suffix in _COMPILED for path in project.rglob("*"))
    if spec.platform != platforms.native() and not has_native_code:
        supply = Supply(store, replace(spec, platform=platforms.native()))
    builder = bases.with_packages(store, bases.get(store, supply.spec), spec.workload_apt)
    if has_native_code:
        builder = bases.with_packages(store, builder, ["build-essential"])
    requires = backend.build_requirements(project)
    env = spec.environment(builder.image.env)
    del env["VIRTUAL_ENV"]  # There is no venv yet.
    script = Mount(shipped.TEMPLATES / "jobs/build_wheel.py", "/build/build_wheel.py")
    library = Mount(Path(installer.__file__).parent, "/build/installer/installer")
    # A backend may ask for more once it has read the project, so there can be a second round.
    for attempt in ("first", "second"):
        tools = _tools(supply, requires, scratch / attempt)
        job = Job(
            [builder.python or "", "-I", script.target, str(project.relative_to(source))],
            mounts=[script, library, Mount(source, "/build/source"), Mount(tools, "/build/tools")],
            env={"SOURCE_DATE_EPOCH": str(EPOCH), **_TRUST_ANY_CHECKOUT, **env},
            owners=supply.spec.platform != platforms.native(),
        )
        with progress.step(f"building {pin.requirement}"):
            outcome = runtime.run(store, builder.image, job, stdout=scratch / "out.tar")
            outcome.check(f"building {pin.name} (with no network; its Debian packages go in `apt`)")
        _unpack(scratch / "out.tar", scratch / "out")
        if built := next((scratch / "out").glob("*.whl"), None):
            if supply.spec.platform != spec.platform and not built.name.endswith("-any.whl"):
                raise JaxstackError(f"{pin.name} has no wheel for {spec.platform}. Build on such a machine.")
            return built
        requires = [*requires, *json.loads((scratch / "out/missing.json").read_bytes())]
    raise JaxstackError(f"the build backend of {pin.name} keeps asking for more than {', '.join(requires)}.")


_TRUST_ANY_CHECKOUT = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "safe.directory",
    "GIT_CONFIG_VALUE_0": "*",
}


def _tools(supply: Supply, requires: list[str], folder: Path) -> Path:
    """The backend's wheels, as of the lock's date. They are fetched here, so no login enters the build."""
    spec, cache = supply.spec, supply.store.cache
    wanted = (*requires, "build", "pip")

    def resolve() -> str:
        from jaxstack.lock import resolvers

        inputs = Inputs(folder, spec.python, spec.platform, spec.lock.as_of, wanted, dates=spec.lock.dates)
        return Lock(
            resolvers.resolve(cache, supply.downloads.index, replace(inputs, sources=spec.sources))
        ).bare()

    # They are resolved once, and not for each edit of a local package.
    key = key_of(
        wanted,
        spec.python,
        str(spec.platform),
        spec.lock.as_of,
        spec.lock.dates,
        spec.lock.settings,
        spec.lock.bare(),
    )
    pins = format.parse(cache.get_or_make(_TOOLS, key, resolve), "the build tools").pins
    folder.mkdir()
    for each in wheels(supply, pins.values()):
        (folder / each.artifact.filename).hardlink_to(supply.fetch(each))
    return folder
