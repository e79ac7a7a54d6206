"""pylock.toml, through `packaging`: https://packaging.python.org/specifications/pylock-toml/"""

import os
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging import pylock
from packaging.utils import canonicalize_name

from jaxstack.errors import InputError
from jaxstack.index import lockfiles, tags, urls
from jaxstack.pins import format
from jaxstack.pins.changes import Pins
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Archive, Git, Origin
from jaxstack.readers.declared import Declared, ProjectLock
from jaxstack.readers.importers import model
from jaxstack.readers.pyproject import Pyproject


def read(declared: Declared, lock: ProjectLock) -> model.Imported:
    image: Any = tags.marker_environment(declared.python, declared.platform)
    pyproject = Pyproject.read(lock.folder)
    try:
        file = pylock.Pylock.from_dict(lockfiles.read_toml(lock.path))
        groups = [name for name in file.dependency_groups or () if canonicalize_name(name) in lock.selected]
        extras = [name for name in file.extras or () if name in lock.selected]
        chosen = file.select(
            environment=image,
            tags=list(tags.rank_tags(declared.python, declared.platform)),
            extras=extras,
            dependency_groups=[*(file.default_groups or ()), *groups],
        )
        pins = format.by_name(_make_pin(declared, lock, package, file.packages) for package, _ in chosen)
    except (pylock.PylockValidationError, pylock.PylockSelectError) as error:
        raise InputError(f"{os.path.relpath(lock.path)}: {error}") from None
    # A lock for one use declares no extras. Those that the pyproject.toml has are checked against its pins.
    others = sorted({*lock.selected} - {*extras, *map(canonicalize_name, groups)})
    if project := pyproject.static():
        lines = pyproject.select(project, [*others, *project.extras.keys() & lock.selected])
        _refuse_stale(pyproject, lock, lines, pins, image)
    else:
        model.refuse_unknown(lock.path, others, [*(file.extras or ()), *(file.dependency_groups or ())])
    return model.Imported(pins, overrides=pyproject.overrides, has_graph=False)


def _refuse_stale(
    pyproject: Pyproject, lock: ProjectLock, lines: Iterable[tuple[str, object]], pins: Pins, image: Any
) -> None:
    overridden = {pyproject.parse(line).name for line in pyproject.overrides}
    for line, _ in lines:
        wanted = pyproject.parse(line)
        if wanted.name in overridden or (wanted.marker and not wanted.marker.evaluate(image)):
            continue
        pin = pins.get(canonicalize_name(wanted.name))
        if not pin or (pin.version and not wanted.specifier.contains(pin.version, prereleases=True)):
            advice = "Write it again with the tool that made it"
            raise model.explain_stale(lock, advice, f": it does not meet `{line}`")


def _make_pin(declared: Declared, lock: ProjectLock, package: pylock.Package, everything: Any) -> Pin:
    via = tuple(
        other.name
        for other in everything
        if any(each.get("name") == package.name for each in other.dependencies or ())
    )
    if source := package.vcs or package.directory or package.archive:
        origin = _find_origin(declared, lock, package.name, source)
        hashes = package.archive.hashes if package.archive and isinstance(origin, Archive) else {}
        return Pin(package.name, "", origin, _sha256(hashes), via)
    files: list[Any] = [*(package.wheels or ()), *filter(None, [package.sdist])]
    version = str(package.version or files[0].filename.split("-")[1])
    allowed = sorted(each for file in files for each in _sha256(file.hashes))
    return Pin(package.name, version, None, tuple(allowed), via)


def _find_origin(declared: Declared, lock: ProjectLock, name: str, source: Any) -> Origin:
    fragment = f"#subdirectory={source.subdirectory}" if source.subdirectory else ""
    if isinstance(source, pylock.PackageVcs):
        if source.type != "git":
            raise InputError(f"{lock.path}: {name} is in a {source.type} repository, and only git will do.")
        url = source.url or (lock.path.parent / (source.path or "")).as_uri()
        return Git(urls.without_logins(url), source.commit_id, fragment)
    path = source.path or "."
    if isinstance(source, pylock.PackageArchive) and source.url:
        if not source.url.startswith("file:"):
            return Archive(urls.without_logins(source.url), fragment)
        path = source.path or unquote(urlsplit(source.url).path)
    folder = f"{path}/{source.subdirectory}" if source.subdirectory else path
    return model.locate(declared, lock, folder)


def _sha256(hashes: Mapping[str, str]) -> tuple[str, ...]:
    return (hashes["sha256"].lower(),) if "sha256" in hashes else ()
