"""Checks for uses of names and keywords that the installed packages no longer have, or do not have yet."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from jax_doctor import providers
from jax_doctor.blame import another_release, diagnose, supply, unmet_first
from jax_doctor.checks.backend import JAX_IS_BROKEN
from jax_doctor.checks.libraries import works
from jax_doctor.children import Step
from jax_doctor.exam import Exam, Setting
from jax_doctor.findings import Finding, brief, listed, merged, names, some
from jax_doctor.packages import Installed, Package
from jax_doctor.sources import is_test
from jax_doctor.sweep import sweep

_SHOWN_PER_PACKAGE = 5
_MANY_CALLS = 10


@dataclass(frozen=True)
class _Stale:
    """A use that does not resolve. See `sources.Use` and `probes.names.Problem`."""

    file: str
    place: str
    kind: str
    module: str
    text: str
    reached: bool
    swallowed: bool
    conditional: bool
    within: str
    in_function: bool
    calls: int
    """How many places call the function that it is in."""
    called: bool
    """Some loaded module names the function or class that it is in."""
    blocks: bool = False
    """Most of the package's code cannot be imported because of it."""


def removed_apis(exam: Exam) -> Finding:
    installed, links = exam.installed, sweep(exam).links
    if not links.ok:
        return Finding("unverified", f"the packages' names could not be resolved: {brief(links.error)}")
    likely: dict[Package, list[_Stale]] = {}
    unlikely: dict[Package, set[str]] = {}
    for stale in (_Stale(**fields) for fields in links.value["stale"]):
        user = installed.owner(stale.file)
        if not user or not _is_mismatch(installed, user, stale):
            continue
        if _is_reached(exam, user, stale):
            likely.setdefault(user, []).append(stale)
        else:
            unlikely.setdefault(user, set()).add(stale.place)
    summary = f"{links.value['uses']} uses of one installed package by another were resolved"
    if unlikely:
        counts = some([f"{package.name} ({len(places)})" for package, places in unlikely.items()])
        summary += f"; some fail only in code that ordinary use does not reach: {counts}"
    return merged([Finding("pass", summary), *(_stale_in(installed, *item) for item in likely.items())])


def _is_mismatch(installed: Installed, user: Package, stale: _Stale) -> bool:
    """Otherwise an optional package is absent, or the fault is within one package."""
    if stale.kind != "absent":
        return installed.provider(stale.module) not in (None, user)
    # As with a backport, the requirement may be declared only for older Pythons, and imported on all.
    name = providers.python_package(stale.module).name
    if installed.get(name) in installed.plugins:  # The probe has hidden it.
        return False
    markers = [need.marker for need in user.requirements if need.name == name]
    declared = any("extra" not in marker for marker in markers)
    undeclared = stale.blocks and not markers and user in installed.dependents and user in installed.top_level
    # An extra may bring the module under another name, unless its package is known.
    has_extras = any("extra" in need.marker for need in user.requirements)
    undeclared &= bool(providers.known_python_package(stale.module)) or not has_extras
    needed = declared or undeclared or stale.module == "pkg_resources"
    return needed and not (stale.swallowed or stale.conditional)


def _is_reached(exam: Exam, user: Package, stale: _Stale) -> bool:
    """Whether ordinary use of the package is likely to run into it."""
    installed, provider = exam.installed, exam.installed.provider(stale.module)
    # A library's real calls are better evidence than its source.
    if not stale.reached or (stale.kind != "absent" and works(exam, user)):
        return False
    if not stale.called and (user not in installed.top_level or stale.within.startswith("_")):
        return False
    required = not provider or provider in installed.with_requirements([user])
    if stale.swallowed:  # A `try` around a name from jax is a test of jax's version.
        return stale.kind == "import" or (user in installed.top_level and provider not in installed.core)
    if user in installed.top_level:
        return not (stale.conditional and stale.kind == "keyword")
    return required and not stale.conditional


def _stale_in(installed: Installed, user: Package, found: list[_Stale]) -> Finding:
    places: dict[str, list[str]] = {}
    for stale in found:
        text = brief(stale.text) + (", and the error is silently caught" if stale.swallowed else "")
        places.setdefault(text, []).append(stale.place.replace(f"{user.root}/", "", 1))
    lines = [
        f"{where[0]}: {text}" + (f" [{len({*where})} places]" if len({*where}) > 1 else "")
        for text, where in places.items()
    ]
    if len(lines) > _SHOWN_PER_PACKAGE:
        lines[_SHOWN_PER_PACKAGE:] = [f"and {len(lines) - _SHOWN_PER_PACKAGE} more in {user}"]
    # A helper that cannot run, and that much of the library calls, breaks the library.
    vital = [each for each in found if each.calls >= _MANY_CALLS and not (each.conditional or each.swallowed)]
    lines += [
        f"`{each.within}` therefore always fails, and {each.calls} places call it" for each in vital[:1]
    ]
    if blocking := [each for each in found if each.blocks]:
        lines.append(f"most of {user.name} therefore cannot be imported")
    finding = Finding(
        "fail" if (vital or blocking) and user in installed.top_level else "warn", "\n".join(lines)
    )
    if absent := [stale.module for stale in found if stale.kind == "absent"]:
        return supply(installed, absent[0], [user], finding)
    used = filter(None, (installed.provider(stale.module) for stale in found))
    culprits = list(dict.fromkeys([user, *(package for package in used if package not in installed.core)]))
    if found[0].kind == "import" or user in installed.core:  # Then the package that is used has to change.
        culprits.reverse()
    fix = another_release(installed, *culprits)
    return unmet_first(installed, replace(finding, packages=names(culprits), fix=fix))


def _user_files(root: Path) -> Iterator[str]:
    if root.is_file():
        yield str(root)
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(".") and name not in ("site-packages", "dist-packages", "node_modules")
        )
        for path in (Path(folder, name) for name in sorted(files)):
            if path.suffix in (".py", ".ipynb") and not is_test(path.relative_to(root)):
                yield str(path)


def scan(exam: Exam) -> Finding | None:
    if not exam.options.scan:
        return None
    files = list(dict.fromkeys(file for root in exam.options.scan for file in _user_files(root)))
    if not files:
        return Finding("unverified", f"no Python file or notebook is in {listed(exam.options.scan)}")
    if not exam.bare_jax().ok:
        return JAX_IS_BROKEN
    outcome = exam.run(Setting.CPU, Step("apis.scan", (tuple(files),)))[0]
    if not outcome.ok:
        return diagnose(exam, "resolving jax's names", outcome)
    lines = outcome.value["stale"]
    unread = [f"{file}: cannot be parsed, so it was not read" for file in outcome.value["unreadable"]]
    if lines:
        fix = f"change these lines for {exam.installed.describe('jax')}: https://docs.jax.dev/en/latest/changelog.html"
        return Finding("warn", "\n".join(lines + unread), fix=fix)
    summary = f"{outcome.value['uses']} uses of jax were found in {len(files)} files, and all resolve"
    return Finding("unverified" if unread else "pass", "\n".join([summary, *unread]))
