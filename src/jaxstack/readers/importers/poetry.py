"""poetry.lock."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from jaxstack.errors import InputError, suggest
from jaxstack.index import lockfiles, tags, urls
from jaxstack.pins import format
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Archive, Git, Origin
from jaxstack.readers.declared import Declared, ProjectLock
from jaxstack.readers.importers.model import Imported, behind, local
from jaxstack.readers.pyproject import Pyproject

Package = dict[str, Any]


def read(inputs: Declared, lock: ProjectLock) -> Imported:
    data, pyproject = lockfiles.toml(lock.path), Pyproject.of(lock.folder)
    if pyproject.table and data["metadata"]["content-hash"] not in _content_hashes(pyproject):
        raise behind(lock, "Run `poetry lock`")
    packages: list[Package] = data.get("package", [])
    extras = {canonicalize_name(name) for name in data.get("extras", ())}
    groups = {name for package in packages for name in package.get("groups", ())} | set(_groups(pyproject))
    if unknown := [name for name in lock.selected if name not in {*extras, *map(canonicalize_name, groups)}]:
        raise InputError(
            f"{lock.path}: there is no extra or group `{unknown[0]}`. {suggest(unknown[0], extras | groups)}"
        )
    wanted = ["main", *(name for name in groups if canonicalize_name(name) in lock.selected)]
    image = tags.marker_environment(inputs.python, inputs.platform)
    if all("groups" in package for package in packages):
        chosen = [each for each in packages if _is_chosen(each, wanted, lock.selected, image)]
    else:
        chosen = list(_reached(data, pyproject, wanted, lock, image))
    needs = {
        canonicalize_name(each["name"]): set(map(canonicalize_name, each.get("dependencies", ())))
        for each in chosen
    }
    direct = [name for group in _groups(pyproject).values() for name in group]
    if project := pyproject.static():
        direct += [
            re.split(r"[^\w.-]", line)[0] for line in sum(project.extras.values(), project.dependencies)
        ]
    needs[canonicalize_name(pyproject.name or "project")] = set(map(canonicalize_name, direct))
    names = [canonicalize_name(package["name"]) for package in packages]
    versions = {
        str(name): each["version"]
        for name, each in zip(names, packages, strict=True)
        if names.count(name) == 1 and not _origin(inputs, lock, each)
    }
    pins = []
    for package in chosen:
        name, origin = canonicalize_name(package["name"]), _origin(inputs, lock, package)
        files = package.get("files") or data["metadata"].get("files", {}).get(package["name"], ())
        hashes = [file["hash"][7:] for file in files if file["hash"].startswith("sha256:")]
        hashes = sorted(hashes) if isinstance(origin, Archive | None) else []
        via = tuple(user for user, needed in needs.items() if name in needed)
        pins.append(Pin(name, "" if origin else package["version"], origin, tuple(hashes), via))
    return Imported(format.by_name(pins), versions)


def _content_hashes(pyproject: Pyproject) -> Iterator[str]:
    """As Poetry's Locker computes it. Before Poetry 2.3, [dependency-groups] was no part of it."""
    poetry = pyproject.tool("poetry")
    project = {
        key: pyproject.project.get(key)
        for key in ("requires-python", "dependencies", "optional-dependencies")
    }
    project = {key: value for key, value in project.items() if value is not None}
    groups = pyproject.table.get("dependency-groups")
    for modern in ({}, {"project": project}, {"project": project, "dependency-groups": groups}):
        modern = {key: value for key, value in modern.items() if value}
        own = {
            key: poetry.get(key) for key in ("dependencies", "source", "extras", "dev-dependencies", "group")
        }
        own = {
            key: value for key, value in own.items() if value is not None or not (modern or key == "group")
        }
        if modern or "dependencies" not in project:
            content = {**modern, "tool": {"poetry": own}} if modern else own
            yield hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _origin(inputs: Declared, lock: ProjectLock, package: Package) -> Origin | None:
    source = package.get("source", {})
    fragment = f"#subdirectory={source['subdirectory']}" if source.get("subdirectory") else ""
    match source.get("type"):
        case "git":
            url = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", urls.without_logins(source["url"]))
            return Git(url, source["resolved_reference"], fragment)
        case "url":
            return Archive(urls.without_logins(source["url"]), fragment)
        case "directory" | "file":
            return local(inputs, lock, source["url"])
    return None


def _holds(marker: str | None, extras: Any, image: dict[str, str]) -> bool:
    """Poetry compares `extra` with all the chosen extras at once."""

    def decided(match: re.Match[str]) -> str:
        is_true = (canonicalize_name(match[2]) in extras) == (match[1] == "==")
        return 'os_name == "posix"' if is_true else 'os_name != "posix"'

    return not marker or Marker(re.sub(r"""extra\s*([=!]=)\s*["']([^"']*)["']""", decided, marker)).evaluate(
        image
    )


def _is_chosen(package: Package, groups: list[str], extras: tuple[str, ...], image: dict[str, str]) -> bool:
    markers = package.get("markers")
    return any(
        _holds(markers.get(group) if isinstance(markers, dict) else markers, extras, image)
        for group in package["groups"]
        if group in groups
    )


def _groups(pyproject: Pyproject) -> dict[str, dict[str, Any]]:
    poetry = pyproject.tool("poetry")
    groups = {name: dict(group.get("dependencies", {})) for name, group in poetry.get("group", {}).items()}
    if legacy := poetry.get("dev-dependencies"):
        groups["dev"] = groups.get("dev", {}) | legacy
    return groups | {"main": poetry.get("dependencies", {})}


def _reached(
    data: dict[str, Any], pyproject: Pyproject, groups: list[str], lock: ProjectLock, image: dict[str, str]
) -> Iterator[Package]:
    """A lock from Poetry 1 does not say when a package applies, so the dependencies are followed."""
    unclear = InputError(
        f"{os.path.relpath(lock.path)} is from Poetry 1, and does not say which packages fit this image. Run "
        "`poetry lock` with Poetry 2, which keeps the versions."
    )

    def needed(
        dependencies: dict[str, Any], extras: Any, optional: set[str]
    ) -> Iterator[tuple[str, frozenset[str]]]:
        for name, entries in dependencies.items():
            for entry in entries if isinstance(entries, list) else [entries]:
                entry = entry if isinstance(entry, dict) else {}
                try:
                    fits = image["python_full_version"] in SpecifierSet(entry.get("python", ""))
                except InvalidSpecifier:
                    raise unclear from None
                fits &= entry.get("platform", "linux") == "linux" and _holds(
                    entry.get("markers"), extras, image
                )
                if (
                    fits
                    and name != "python"
                    and (not entry.get("optional") or canonicalize_name(name) in optional)
                ):
                    yield canonicalize_name(name), frozenset(map(canonicalize_name, entry.get("extras", ())))

    def of_extras(table: dict[str, list[str]], extras: Any) -> set[str]:
        lines = [line for name, each in table.items() if canonicalize_name(name) in extras for line in each]
        return {canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in lines}

    optional = of_extras(data.get("extras", {}), lock.selected)
    if not pyproject.table:
        raise unclear
    waiting = [
        each for group in groups for each in needed(_groups(pyproject)[group], lock.selected, optional)
    ]
    seen = set()
    for name, extras in waiting:
        if (name, extras) not in seen:
            seen.add((name, extras))
            if (
                len(found := [each for each in data["package"] if canonicalize_name(each["name"]) == name])
                != 1
            ):
                raise unclear
            yield found[0]
            waiting += needed(
                found[0].get("dependencies", {}), extras, of_extras(found[0].get("extras", {}), extras)
            )
