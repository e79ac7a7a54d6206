"""Wheels from source archives, git commits and local projects: built once, inside the image, offline."""

import json
import os
import re
import tarfile
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import installer

from jaxstack import runtime
from jaxstack.base import bases
from jaxstack.cache import Table, key_of
from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import parallel, platforms, process, progress, shipped
from jaxstack.oci.formats import EPOCH
from jaxstack.pins.artifacts import Artifact
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Git, Local, subdirectory
from jaxstack.readers import backend
from jaxstack.runtime import Job, Mount
from jaxstack.source.packages import LocalPackage
from jaxstack.wheels import buildtools, repack
from jaxstack.wheels.supply import Supply, Wheel

_COMPILED = {".c", ".cc", ".cpp", ".cxx", ".pyx", ".f90"}
_SCRIPT = shipped.TEMPLATES / "jobs/build_wheel.py"
_READS_TAGS = re.compile(rb" cmd_name (describe|tag|rev-list|for-each-ref|show-ref) ")
_TRUST_ANY_CHECKOUT = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "safe.directory",
    "GIT_CONFIG_VALUE_0": "*",
}


@dataclass(frozen=True)
class _Built:
    """A wheel, with what it was made from that no lock and no date holds still. That is asked again."""

    wheel: Artifact
    requires: tuple[str, ...] = ()
    tools: str | None = None
    """A digest of the wheels that met `requires`, unless they are fixed."""
    tags: str | None = None
    """A digest of a git dependency's tags, if its backend read them."""


_BUILT = Table("built", _Built, shared=True)


def obtain_wheels(supply: Supply, pins: Iterable[Pin]) -> list[Wheel]:
    """A wheel for each pin. Published ones are only chosen, not downloaded; the others are built."""
    listed = list(pins)
    with parallel.Pool(parallel.CONNECTIONS) as pool:
        chosen = pool.each(supply.choose, listed)
    return [
        Wheel(pin, file) if file and file.is_wheel else _build_wheel(supply, pin, file)
        for pin, file in zip(listed, chosen, strict=True)
    ]


def _build_wheel(supply: Supply, pin: Pin, archive: Artifact | None) -> Wheel:
    spec, downloads = supply.spec, supply.downloads
    package = spec.projects.get(pin.name) if isinstance(pin.origin, Local) else None
    source = [pin.requirement, archive and archive.sha256, package and package.digest]
    system = [spec.python, str(spec.platform), spec.base.debian, spec.base.image, spec.apt, spec.workload_apt]
    key = key_of(source, system, dict(spec.env), buildtools.key(spec), _SCRIPT.read_text())

    def make() -> _Built:
        with downloads.cache.scratch() as scratch:
            tags = _hash_remote_tags(supply, pin)
            project = _obtain(supply, pin, archive, package, scratch / "source")
            if project.is_file():
                return _Built(downloads.adopt(project))
            requires, tools = _build(supply, pin, project, scratch)
            read_tags = bool(_READS_TAGS.search((scratch / "out/git.log").read_bytes()))
            if read_tags and package and package.history and package.history.is_cut_short:
                raise InputError(
                    f"{pin.name} takes its version from git's tags, and {package.history.top} is a shallow "
                    "clone that lacks them. Run `git fetch --unshallow --tags`; in GitHub Actions, check out "
                    "with `fetch-depth: 0`."
                )
            wheel = repack.repack(pin, next(scratch.glob("out/*.whl")), scratch)
            return _Built(downloads.adopt(wheel), requires, _digest(tools), tags if read_tags else None)

    def is_current(built: _Built) -> bool:
        if not supply.has_built(built.wheel):
            return False
        if built.wheel.sha256 != (spec.built or {}).get(pin.name):
            with suppress(JaxstackError):  # With no network, the wheel that there is will do.
                if built.tags and built.tags != _hash_remote_tags(supply, pin):
                    return False
                return not built.tools or built.tools == _digest(_obtain_tools(supply, pin, built.requires))
        return True

    built = downloads.cache.get_or_make(_BUILT, key, make, is_current)
    return Wheel(pin, built.wheel, built=True, is_fixed=not (built.tools or built.tags))


def _obtain_tools(supply: Supply, pin: Pin, requires: Sequence[str]) -> list[Wheel]:
    pins, is_fixed = buildtools.resolve(supply, pin.name, requires)
    return [replace(each, is_fixed=is_fixed and each.is_fixed) for each in obtain_wheels(supply, pins)]


def _digest(tools: Sequence[Wheel]) -> str | None:
    if all(each.is_fixed for each in tools):
        return None
    return key_of([(str(each.pin), each.built and each.artifact.sha256) for each in tools])


def _hash_remote_tags(supply: Supply, pin: Pin) -> str | None:
    if not isinstance(pin.origin, Git):
        return None
    return key_of(_git("ls-remote", "--tags", supply.spec.sources.with_logins(pin.origin.url)))


def _git(*arguments: str, folder: Path | None = None) -> str:
    """The host's settings serve for logins and proxies, but must not convert the files."""
    plain = ["-c", "core.autocrlf=false", "-c", "core.eol=lf", "-c", "core.attributesFile=/dev/null"]
    return process.run(
        ["git", *plain, *arguments], env={**os.environ, "GIT_TERMINAL_PROMPT": "0"}, cwd=folder
    )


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
    for command in (
        ["init", "--quiet"],
        ["remote", "add", "origin", supply.spec.sources.with_logins(url)],
        ["fetch", "--quiet", "--tags", "origin", "+refs/heads/*:refs/remotes/origin/*"],
        ["fetch", "--quiet", "origin", commit],
        ["checkout", "--quiet", commit],
        ["submodule", "--quiet", "update", "--init", "--recursive"],
        ["remote", "set-url", "origin", url],
    ):
        _git(*command, folder=folder)
    return folder


def _build(supply: Supply, pin: Pin, project: Path, scratch: Path) -> tuple[tuple[str, ...], list[Wheel]]:
    """Leaves the script's results in `scratch`/out. Returns the backend's requirements, and their wheels."""
    spec, store = supply.spec, supply.store
    source = scratch / "source"
    has_native_code = any(path.suffix in _COMPILED for path in project.rglob("*"))
    # The tools' files are needed whatever layers exist.
    supply = Supply(store, spec if has_native_code else replace(spec, platform=platforms.native()))
    builder = bases.add_packages(store, bases.get(store, supply.spec), spec.workload_apt)
    if has_native_code:
        builder = bases.add_packages(store, builder, ["build-essential"])
    requires = backend.build_requirements(project)
    env = spec.environment(builder.image.env)
    env.pop("VIRTUAL_ENV", None)  # There is no venv yet.
    script = Mount(_SCRIPT, "/build/build_wheel.py")
    library = Mount(Path(installer.__file__).parent, "/build/installer/installer")
    # A backend may ask for more once it has read the project, so there can be a second round.
    for folder in (scratch / "first", scratch / "second"):
        folder.mkdir()
        # They are fetched here, so no login enters the build.
        for each in (tools := _obtain_tools(supply, pin, requires)):
            (folder / each.artifact.filename).hardlink_to(supply.fetch(each))
        job = Job(
            [builder.python or "", "-I", script.target, str(project.relative_to(source))],
            mounts=[script, library, Mount(source, "/build/source"), Mount(folder, "/build/tools")],
            env={"SOURCE_DATE_EPOCH": str(EPOCH), **_TRUST_ANY_CHECKOUT, **env},
            owners=supply.spec.platform != platforms.native(),
            user="root",
        )
        with progress.step(f"building {pin.requirement}"):
            outcome = runtime.run(store, builder.image, job, stdout=scratch / "out.tar")
            outcome.check(f"building {pin.name} (with no network; its Debian packages go in `apt`)")
        _unpack(scratch / "out.tar", scratch / "out")
        if built := next((scratch / "out").glob("*.whl"), None):
            if supply.spec.platform != spec.platform and not built.name.endswith("-any.whl"):
                raise JaxstackError(f"{pin.name} has no wheel for {spec.platform}. Build on such a machine.")
            return tuple(requires), tools
        requires = [*requires, *json.loads((scratch / "out/missing.json").read_bytes())]
    raise JaxstackError(f"the build backend of {pin.name} keeps asking for more than {', '.join(requires)}.")
