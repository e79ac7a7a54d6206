"""A project's settings for uv and Poetry that matter only for some packages, such as those that are built.

Which packages those are is known only after resolving, so the settings are read first and judged then.
The keys are those of https://docs.astral.sh/uv/reference/settings/ and of Poetry's `installer`.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxstack.cache import key_of
from jaxstack.errors import InputError
from jaxstack.host import parallel
from jaxstack.index import lockfiles
from jaxstack.index.formats import ALL, Formats
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Archive, Local
from jaxstack.readers.declared import Declared, ProjectSetting
from jaxstack.readers.pyproject import Pyproject

if TYPE_CHECKING:
    from jaxstack.pins.artifacts import Downloads

_OF_BUILDS = (
    *("build-constraint-dependencies", "config-settings", "config-settings-package"),
    *("extra-build-dependencies", "extra-build-variables", "installer.build-config-settings"),
    *("no-build-isolation", "no-build-isolation-package", "require-build-hashes"),
)
_NO_WHEELS = ("no-binary", "no-binary-package", "installer.no-binary")
_ONLY_WHEELS = ("no-build", "no-build-package", "only-binary", "installer.only-binary")
_OF_RESOLVING = (
    *("dependency-metadata", "exclude-dependencies", "exclude-newer-package", "no-sources-package"),
    *("override-dependencies", "prerelease", "prerelease-package", "torch-backend"),
)
"""A project's lock has taken these into account."""
_ONLY_IN_PYPROJECT = ("build-constraint-dependencies", "exclude-dependencies", "override-dependencies")


def read(pyproject: Pyproject, lock: Path | None, env: Mapping[str, str]) -> Iterator[ProjectSetting]:
    """`env` holds the variables that every source build gets."""
    # With no lock, the resolver is told of the options on binaries.
    keys = (*_OF_BUILDS, *_NO_WHEELS, *_ONLY_WHEELS) if lock else (*_OF_BUILDS, *_OF_RESOLVING)
    for path, table in _read_tables(pyproject, lock):
        for key in (key for key in keys if table.get(key)):
            for name, value in _split_by_package(key, table[key]):
                if key != "extra-build-variables" or not value.items() <= env.items():
                    package = name if name == ALL else canonicalize_name(name)
                    yield ProjectSetting(path, key, package, key_of(repr(value)), lock)


def _read_tables(pyproject: Pyproject, lock: Path | None) -> Iterator[tuple[Path, dict[str, Any]]]:
    top = pyproject.workspace
    own = top.tool("uv")
    yield top.folder / "pyproject.toml", {key: own.get(key) for key in _ONLY_IN_PYPROJECT}
    path, table = top.find_uv_settings()
    # `uv sync` does not read the [pip] table.
    table = table if lock and lock.name == "uv.lock" else table | table.get("pip", {})
    yield path, {key: value for key, value in table.items() if key not in _ONLY_IN_PYPROJECT}
    if lock and lock.name == "poetry.lock" and (path := lock.with_name("poetry.toml")).is_file():
        installer = lockfiles.read_toml(path).get("installer", {})
        yield path, {f"installer.{key}": value for key, value in installer.items()}


def _split_by_package(key: str, value: Any) -> Iterable[tuple[str, Any]]:
    match key, value:
        case "prerelease", _:
            return [(ALL, value)] if value == "disallow" else []
        case "torch-backend", _:
            return [("torch", value)]
        case "dependency-metadata", _:
            return [(entry["name"], entry) for entry in value]
        # In these, a line of text is honoured. A table adds hashes to it, or is about one package.
        case "build-constraint-dependencies", _:
            return [(ALL, entry) for entry in _list_tables(value)]
        case "exclude-dependencies" | "override-dependencies", _:
            return [(entry["package"]["name"], entry) for entry in _list_tables(value)]
        case ("config-settings", _) | (_, True | "true"):
            return [(ALL, value)]
    return _split_names(value)


def _split_names(value: Any) -> Iterable[tuple[str, Any]]:
    """A table by package, a list of packages, or their names with commas."""
    if isinstance(value, dict):
        return [(name, each) for name, each in value.items() if each not in ({}, [])]
    names = value.split(",") if isinstance(value, str) else value
    return [(name.strip(), True) for name in names if name not in (":none:", "false")]


def _list_tables(entries: Iterable[Any]) -> list[dict[str, Any]]:
    return [entry for entry in entries if isinstance(entry, dict)]


def collect_formats(settings: Collection[ProjectSetting], lock: Path | None) -> Formats:
    """What the project with this lock says about binaries."""
    no_wheels, only_wheels = (
        frozenset(each.package for each in settings if each.lock == lock and each.key in keys)
        for keys in (_NO_WHEELS, _ONLY_WHEELS)
    )
    return Formats(no_wheels, only_wheels)


def refuse_unmet(
    downloads: "Downloads", declared: Declared, pins: Mapping[str, Pin], locked: Collection[str]
) -> None:
    """Stop if a setting that is not honoured concerns a pin. `locked` names the pins of projects' locks."""
    concerned = [
        (setting, pin)
        for setting in declared.project_settings
        for name, pin in pins.items()
        if setting.package in (name, ALL) and (name in locked or not setting.lock)
    ]
    with parallel.Pool(parallel.CONNECTIONS) as pool:
        reasons = pool.each(lambda pair: _explain_unmet(downloads, declared, *pair), concerned)
    for (setting, _), reason in zip(concerned, reasons, strict=True):
        if reason:
            raise InputError(f"{os.path.relpath(setting.file)}: {reason}")


def _explain_unmet(
    downloads: "Downloads", declared: Declared, setting: ProjectSetting, pin: Pin
) -> str | None:
    cannot = f"jaxstack cannot honour `{setting.key}` for {pin.name}"
    if setting.key in _OF_RESOLVING:
        if setting.key == "prerelease" and not (pin.version and Version(pin.version).is_prerelease):
            return None
        advice = "Set `dates` in the matrix and remove it" if "newer" in setting.key else "Remove it"
        return f"{cannot}. {advice}, or run `uv lock` so that the lock is used."
    if setting.key in _NO_WHEELS or not _is_built(downloads, pin):
        return None
    if setting.key in _ONLY_WHEELS:
        # uv and Poetry still install the project's own folders.
        is_folder = isinstance(pin.origin, Local) and (declared.root / pin.origin.path).is_dir()
        formats = collect_formats(declared.project_settings, setting.lock)
        if is_folder or formats.allows(pin.name, wheel=False):
            return None
        return (
            f"`{setting.key}` forbids building {pin.name}, which has no wheel for this image. Lock a version "
            "that has one, or remove the setting."
        )
    is_env = "variables" in setting.key
    fix = "Set the same variables in the matrix's `env`" if is_env else "Remove the setting"
    return f"{cannot}, which is built from source. {fix}, or use a wheel of {pin.name} that you have built."


def _is_built(downloads: "Downloads", pin: Pin) -> bool:
    if isinstance(pin.origin, Archive | None):
        return not downloads.choose(pin).is_wheel
    return not (isinstance(pin.origin, Local) and pin.origin.path.endswith(".whl"))
