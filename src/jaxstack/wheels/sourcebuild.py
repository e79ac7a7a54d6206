"""Wheels from source archives, git commits and local projects: built once, inside the image, offline."""

import json
import os
import shutil
import tarfile
import tomllib
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from jaxstack import runtime
from jaxstack.base import bases
from jaxstack.cache import Table, key_of
from jaxstack.errors import JaxstackError
from jaxstack.host import parallel, platforms, process, progress, shipped
from jaxstack.lock.artifacts import Artifact
from jaxstack.lock.format import Pin
from jaxstack.lock.origins import Git, Local, subdirectory
from jaxstack.oci.model import EPOCH
from jaxstack.runtime import Job, Mount
from jaxstack.source.files import File
from jaxstack.wheels.supply import Supply, Wheel

_COMPILED = {".c", ".cc", ".cpp", ".cxx", ".pyx", ".f90"}
_DEFAULT_BACKEND = ["setuptools>=40.8.0"]  # PEP 517's choice for a project that names none


_BUILT = Table("built", Artifact)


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
    project = spec.projects[pin.name].files if isinstance(pin.origin, Local) else ()
    origin = [pin.requirement, archive and archive.sha256, [file.identity for file in project]]
    key = key_of(
        origin, spec.python, str(spec.platform), spec.base.debian, spec.base.image, spec.workload_apt
    )

    def make() -> Artifact:
        with downloads.cache.scratch() as scratch:
            source = _obtain(supply, pin, archive, project, scratch / "source")
            return downloads.adopt(source if source.is_file() else _build(supply, pin, source, scratch))

    return downloads.cache.get_or_make(_BUILT, key, make, downloads.is_intact)


def _obtain(
    supply: Supply, pin: Pin, archive: Artifact | None, project: tuple[File, ...], folder: Path
) -> Path:
    """The project's top folder, or a local wheel."""
    folder.mkdir()
    if archive:
        return _unpack(supply.downloads.fetch(pin, archive), folder)
    if isinstance(pin.origin, Git):
        return _check_out(supply, pin.origin, folder)
    for file in project:
        path = folder / file.path
        (path.parent if file.content or file.link else path).mkdir(parents=True, exist_ok=True)
        if isinstance(file.content, Path):
            shutil.copy(file.content, path)
        elif file.link:
            path.symlink_to(file.link)
    if not str(pin.origin).endswith((".whl", ".zip", ".tar.gz")):
        return folder / pin.name
    only = folder / project[0].path
    return only if only.suffix == ".whl" else _unpack(only, folder / "unpacked")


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


def _build(supply: Supply, pin: Pin, source: Path, scratch: Path) -> Path:
    spec, store = supply.spec, supply.store
    project = source / subdirectory(pin.origin)
    has_native_code = any(path.suffix in _COMPILED for path in project.rglob("*"))
    if spec.platform != platforms.native() and not has_native_code:
        supply = Supply(store, replace(spec, platform=platforms.native()))
    builder = bases.with_packages(store, bases.get(store, supply.spec), spec.workload_apt, spec.python)
    if has_native_code:
        builder = bases.with_packages(store, builder, ["build-essential"], spec.python)
    requires = _declared(project)
    script = Mount(shipped.TEMPLATES / "jobs/build_wheel.py", "/build/build_wheel.py")
    # A backend may ask for more once it has read the project, so there can be a second round.
    for attempt in ("first", "second"):
        tools = _tools(supply, requires, scratch / attempt)
        job = Job(
            [builder.python or "", "-I", script.target, subdirectory(pin.origin) or "."],
            mounts=[script, Mount(source, "/build/source"), Mount(tools, "/build/tools")],
            env={"SOURCE_DATE_EPOCH": str(EPOCH), **_TRUST_ANY_CHECKOUT},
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


def _declared(project: Path) -> list[str]:
    file = project / "pyproject.toml"
    try:
        table = tomllib.loads(file.read_text("utf-8")) if file.exists() else {}
    except ValueError as error:
        raise JaxstackError(f"the pyproject.toml of {project.name} is not valid TOML: {error}") from None
    return list(table.get("build-system", {}).get("requires", _DEFAULT_BACKEND))


def _tools(supply: Supply, requires: list[str], folder: Path) -> Path:
    """The backend's wheels, as of the lock's date. They are fetched here, so no login enters the build."""
    from jaxstack.lock import resolvers
    from jaxstack.lock.inputs import Inputs

    spec = supply.spec
    inputs = Inputs(
        folder,
        spec.python,
        spec.platform,
        spec.lock.as_of,
        (*requires, "build", "pip"),
        dates=spec.lock.dates,
    )
    pins = resolvers.resolve(supply.downloads.cache, supply.downloads.index, inputs)
    folder.mkdir()
    for each in wheels(supply, pins.values()):
        (folder / each.artifact.filename).hardlink_to(supply.fetch(each))
    return folder
