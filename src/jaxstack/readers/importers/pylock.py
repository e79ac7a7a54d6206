"""pylock.toml, through `packaging`: https://packaging.python.org/specifications/pylock-toml/"""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging import pylock
from packaging.utils import canonicalize_name

from jaxstack.errors import InputError, suggest
from jaxstack.index import lockfiles, tags, urls
from jaxstack.pins import format
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Archive, Git
from jaxstack.readers.declared import Declared, ProjectLock
from jaxstack.readers.importers.model import Imported, behind, local
from jaxstack.readers.pyproject import Pyproject


def read(inputs: Declared, lock: ProjectLock) -> Imported:
    image: Any = tags.marker_environment(inputs.python, inputs.platform)
    pyproject = Pyproject.of(lock.folder)
    try:
        file = pylock.Pylock.from_dict(lockfiles.toml(lock.path))
        groups = [name for name in file.dependency_groups or () if canonicalize_name(name) in lock.selected]
        extras = [name for name in file.extras or () if name in lock.selected]
        chosen = file.select(
            environment=image,
            tags=list(tags.ranks(inputs.python, inputs.platform)),
            extras=extras,
            dependency_groups=[*(file.default_groups or ()), *groups],
        )
        pins = format.by_name(_pin(inputs, lock, package, file.packages) for package, _ in chosen)
    except (pylock.PylockValidationError, pylock.PylockSelectError) as error:
        raise InputError(f"{os.path.relpath(lock.path)}: {error}") from None
    # A lock for one use declares no extras. Those that the pyproject.toml has are checked against its pins.
    others = [name for name in lock.selected if name not in (*extras, *map(canonicalize_name, groups))]
    overrides = pyproject.overrides
    if project := pyproject.static():
        overridden = {pyproject.parse(line).name for line in overrides}
        for line, _ in pyproject.selected(
            project, [name for name in lock.selected if name in project.extras] + others
        ):
            wanted = pyproject.parse(line)
            if wanted.name in overridden or (wanted.marker and not wanted.marker.evaluate(image)):
                continue
            pin = pins.get(canonicalize_name(wanted.name))
            if not pin or (pin.version and not wanted.specifier.contains(pin.version, prereleases=True)):
                raise behind(
                    lock, "Write it again with the tool that made it", f": it does not meet `{line}`"
                )
    elif others:
        known = [*(file.extras or ()), *(file.dependency_groups or ())]
        raise InputError(
            f"{lock.path}: there is no extra or group `{others[0]}`. {suggest(others[0], known)}"
        )
    return Imported(pins, overrides=overrides, has_graph=False)


def _pin(inputs: Declared, lock: ProjectLock, package: pylock.Package, everything: Any) -> Pin:
    via = tuple(
        other.name
        for other in everything
        if any(each.get("name") == package.name for each in other.dependencies or ())
    )
    source = package.vcs or package.directory or package.archive
    if not source:
        files: list[Any] = [*(package.wheels or ()), *filter(None, [package.sdist])]
        hashes = sorted(sha256 for file in files for sha256 in _sha256(file.hashes))
        return Pin(
            package.name, str(package.version or files[0].filename.split("-")[1]), None, tuple(hashes), via
        )
    fragment = f"#subdirectory={source.subdirectory}" if source.subdirectory else ""
    if isinstance(source, pylock.PackageVcs):
        if source.type != "git":
            raise InputError(
                f"{lock.path}: {package.name} is in a {source.type} repository, and only git will do."
            )
        url = source.url or (lock.path.parent / (source.path or "")).as_uri()
        return Pin(package.name, "", Git(urls.without_logins(url), source.commit_id, fragment), (), via)
    path = source.path or "."
    if isinstance(source, pylock.PackageArchive) and source.url:
        if not source.url.startswith("file:"):
            origin = Archive(urls.without_logins(source.url), fragment)
            return Pin(package.name, "", origin, _sha256(source.hashes), via)
        path = source.path or unquote(urlsplit(source.url).path)
    folder = f"{path}/{source.subdirectory}" if source.subdirectory else path
    return Pin(package.name, "", local(inputs, lock, folder), (), via)


def _sha256(hashes: Mapping[str, str]) -> tuple[str, ...]:
    return (hashes["sha256"].lower(),) if "sha256" in hashes else ()
