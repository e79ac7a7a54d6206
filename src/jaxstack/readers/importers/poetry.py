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

from jaxstack.errors import InputError
from jaxstack.index import lockfiles, tags, urls
from jaxstack.pins import format
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Archive, Git, Origin
from jaxstack.readers.declared import Declared, ProjectLock
from jaxstack.readers.importers import model
from jaxstack.readers.pyproject import Pyproject, list_names

_HASHED = {"dependencies", "source", "extras", "dev-dependencies", "group"}
Package = dict[str, Any]


def read(declared: Declared, lock: ProjectLock) -> model.Imported:
    data, pyproject = lockfiles.read_toml(lock.path), Pyproject.read(lock.folder)
    if pyproject.table and data["metadata"]["content-hash"] not in _content_hashes(pyproject):
        raise model.explain_stale(lock, "Run `poetry lock`")
    packages: list[Package] = data.get("package", [])
    wanted = _select_groups(data, pyproject, lock)
    image = tags.marker_environment(declared.python, declared.platform)
    if all("groups" in package for package in packages):
        chosen = [each for each in packages if _is_chosen(each, wanted, lock.selected, image)]
    else:
        chosen = list(_follow_dependencies(data, pyproject, wanted, lock, image))
    needs = _map_needs(pyproject, chosen)
    pins = format.by_name(_make_pin(data, each, _origin(declared, lock, each), needs) for each in chosen)
    versions = [
        (canonicalize_name(each["name"]), None if _origin(declared, lock, each) else each["version"])
        for each in packages
    ]
    return model.Imported(pins, model.find_sole_versions(versions))


def _select_groups(data: dict[str, Any], pyproject: Pyproject, lock: ProjectLock) -> list[str]:
    extras = {canonicalize_name(name) for name in data.get("extras", ())}
    groups = {name for each in data.get("package", []) for name in each.get("groups", ())}
    groups.update(_groups(pyproject))
    model.refuse_unknown(lock.path, lock.selected, extras | groups)
    return ["main", *(name for name in groups if canonicalize_name(name) in lock.selected)]


def _map_needs(pyproject: Pyproject, chosen: list[Package]) -> dict[str, set[str]]:
    """The direct dependencies of each package, and of the project."""
    direct = [name for group in _groups(pyproject).values() for name in group]
    if project := pyproject.static():
        direct += list_names(project.list_lines())
    needs = {each["name"]: each.get("dependencies", ()) for each in chosen}
    needs[pyproject.name or "project"] = direct
    return {canonicalize_name(name): set(map(canonicalize_name, each)) for name, each in needs.items()}


def _make_pin(
    data: dict[str, Any], package: Package, origin: Origin | None, needs: dict[str, set[str]]
) -> Pin:
    name = canonicalize_name(package["name"])
    files = package.get("files") or data["metadata"].get("files", {}).get(package["name"], ())
    hashes = [file["hash"][7:] for file in files if file["hash"].startswith("sha256:")]
    hashes = sorted(hashes) if isinstance(origin, Archive | None) else []
    via = tuple(user for user, needed in needs.items() if name in needed)
    return Pin(name, "" if origin else package["version"], origin, tuple(hashes), via)


def _content_hashes(pyproject: Pyproject) -> Iterator[str]:
    """As Poetry's Locker computes it. Before Poetry 2.3, [dependency-groups] was no part of it."""
    poetry = pyproject.tool("poetry")
    keys = ("requires-python", "dependencies", "optional-dependencies")
    project = {key: value for key, value in pyproject.project.items() if key in keys}
    groups = pyproject.table.get("dependency-groups")
    for modern in ({}, {"project": project}, {"project": project, "dependency-groups": groups}):
        modern = {key: value for key, value in modern.items() if value}
        # The oldest format has null for a missing table.
        legacy = () if modern else _HASHED - {"group"}
        own = dict.fromkeys(legacy) | {key: value for key, value in poetry.items() if key in _HASHED}
        if modern or "dependencies" not in project:
            content = {**modern, "tool": {"poetry": own}} if modern else own
            yield hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _origin(declared: Declared, lock: ProjectLock, package: Package) -> Origin | None:
    source = package.get("source", {})
    fragment = f"#subdirectory={source['subdirectory']}" if source.get("subdirectory") else ""
    match source.get("type"):
        case "git":
            url = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", urls.without_logins(source["url"]))
            return Git(url, source["resolved_reference"], fragment)
        case "url":
            return Archive(urls.without_logins(source["url"]), fragment)
        case "directory" | "file":
            return model.locate(declared, lock, source["url"])
    return None


def _holds(marker: str | None, extras: Any, image: dict[str, str]) -> bool:
    """Poetry compares `extra` with all the chosen extras at once."""

    def decided(match: re.Match[str]) -> str:
        is_true = (canonicalize_name(match[2]) in extras) == (match[1] == "==")
        return 'os_name == "posix"' if is_true else 'os_name != "posix"'

    plain = re.sub(r"""extra\s*([=!]=)\s*["']([^"']*)["']""", decided, marker or "")
    return not plain or Marker(plain).evaluate(image)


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


def _follow_dependencies(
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
                fits &= entry.get("platform", "linux") == "linux"
                is_wanted = not entry.get("optional") or canonicalize_name(name) in optional
                if fits and is_wanted and name != "python" and _holds(entry.get("markers"), extras, image):
                    yield canonicalize_name(name), frozenset(map(canonicalize_name, entry.get("extras", ())))

    def list_optional(table: dict[str, list[str]], extras: Any) -> set[str]:
        lines = [line for name, each in table.items() if canonicalize_name(name) in extras for line in each]
        return list_names(lines)

    optional = list_optional(data.get("extras", {}), lock.selected)
    if not pyproject.table:
        raise unclear
    tables = _groups(pyproject)
    waiting = [each for group in groups for each in needed(tables[group], lock.selected, optional)]
    seen = set()
    for name, extras in waiting:
        if (name, extras) not in seen:
            seen.add((name, extras))
            found = [each for each in data["package"] if canonicalize_name(each["name"]) == name]
            if len(found) != 1:
                raise unclear
            yield found[0]
            optional = list_optional(found[0].get("extras", {}), extras)
            waiting += needed(found[0].get("dependencies", {}), extras, optional)
