"""Checks for uses of names and keywords that the installed packages no longer have, or do not have yet."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jax_doctor import providers
from jax_doctor.blame import add_provider, blame_unmet_first, diagnose, other_release_fix
from jax_doctor.checks.backend import JAX_IS_BROKEN
from jax_doctor.checks.libraries import passes_its_calls
from jax_doctor.children import Step
from jax_doctor.exam import Exam, Mode
from jax_doctor.findings import Finding, list_all, list_some, merge, names, shorten
from jax_doctor.packages import Installed, Package
from jax_doctor.probes.links import Stale
from jax_doctor.sources import is_test
from jax_doctor.sweep import import_libraries

_SHOWN_PER_PACKAGE = 5
_MANY_CALLS = 10


def removed_apis(exam: Exam) -> Finding:
    installed, links = exam.installed, import_libraries(exam).links
    if not links.ok:
        return Finding("unverified", f"the packages' names could not be resolved: {shorten(links.error)}")
    likely: dict[Package, list[Stale]] = {}
    unlikely: dict[Package, set[str]] = {}
    for stale in (Stale(**fields) for fields in links.value["stale"]):
        user = installed.owner(stale.file)
        if not user or not _is_mismatch(installed, user, stale):
            continue
        if _is_reached(exam, user, stale):
            likely.setdefault(user, []).append(stale)
        else:
            unlikely.setdefault(user, set()).add(stale.place)
    summary = f"{links.value['uses']} uses of one installed package by another were resolved"
    if unlikely:
        counts = list_some([f"{package.name} ({len(places)})" for package, places in unlikely.items()])
        summary += f"; some fail only in code that ordinary use does not reach: {counts}"
    return merge([Finding("pass", summary), *(_judge(installed, *item) for item in likely.items())])


def _is_mismatch(installed: Installed, user: Package, stale: Stale) -> bool:
    """False if an optional package is absent, or the fault is within one package."""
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
    return needed and stale.unconditional


def _is_reached(exam: Exam, user: Package, stale: Stale) -> bool:
    """Whether ordinary use of the package is likely to run into it."""
    installed, provider = exam.installed, exam.installed.provider(stale.module)
    # A library's real calls are better evidence than its source.
    if not stale.reached or (stale.kind != "absent" and passes_its_calls(exam, user)):
        return False
    if not stale.called and (user not in installed.top_level or stale.within.startswith("_")):
        return False
    required = not provider or provider in installed.with_requirements([user])
    if stale.swallowed:  # A `try` around a name from jax is a test of jax's version.
        return stale.kind == "import" or (user in installed.top_level and provider not in installed.core)
    if user in installed.top_level:
        return not (stale.conditional and stale.kind == "keyword")
    return required and not stale.conditional


def _describe(user: Package, found: list[Stale]) -> list[str]:
    """A line for each distinct fault, with its first place."""
    places: dict[str, list[str]] = {}
    for stale in found:
        text = shorten(stale.text) + (", and the error is silently caught" if stale.swallowed else "")
        places.setdefault(text, []).append(stale.place.replace(f"{user.root}/", "", 1))
    lines = [
        f"{where[0]}: {text}" + (f" [{len({*where})} places]" if len({*where}) > 1 else "")
        for text, where in places.items()
    ]
    if len(lines) > _SHOWN_PER_PACKAGE:
        lines[_SHOWN_PER_PACKAGE:] = [f"and {len(lines) - _SHOWN_PER_PACKAGE} more in {user}"]
    return lines


def _fatal_effects(user: Package, found: list[Stale]) -> Iterator[str]:
    # A helper that cannot run, and that much of the library calls, breaks the library.
    if vital := [each for each in found if each.calls >= _MANY_CALLS and each.unconditional]:
        yield f"`{vital[0].within}` therefore always fails, and {vital[0].calls} places call it"
    if any(each.blocks for each in found):
        yield f"most of {user.name} therefore cannot be imported"


def _judge(installed: Installed, user: Package, found: list[Stale]) -> Finding:
    effects = list(_fatal_effects(user, found))
    summary = "\n".join(_describe(user, found) + effects)
    finding = Finding("fail" if effects and user in installed.top_level else "warn", summary)
    if absent := [stale.module for stale in found if stale.kind == "absent"]:
        return add_provider(installed, absent[0], [user], finding)
    used = filter(None, (installed.provider(stale.module) for stale in found))
    culprits = list(dict.fromkeys([user, *(package for package in used if package not in installed.core)]))
    if found[0].kind == "import" or user in installed.core:  # Then the package that is used has to change.
        culprits.reverse()
    fix = other_release_fix(installed, *culprits)
    return blame_unmet_first(installed, replace(finding, packages=names(culprits), fix=fix))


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
        return Finding("unverified", f"no Python file or notebook is in {list_all(exam.options.scan)}")
    if not exam.run_bare_jax().ok:
        return JAX_IS_BROKEN
    outcome = exam.run(Mode.CPU, Step("apis.scan", (tuple(files),)))[0]
    if not outcome.ok:
        return diagnose(exam, "resolving jax's names", outcome)
    lines = outcome.value["stale"]
    unread = [f"{file}: cannot be parsed, so it was not read" for file in outcome.value["unreadable"]]
    if lines:
        fix = f"change these lines for {exam.installed.describe('jax')}: https://docs.jax.dev/en/latest/changelog.html"
        return Finding("warn", "\n".join(lines + unread), fix=fix)
    summary = f"{outcome.value['uses']} uses of jax were found in {len(files)} files, and all resolve"
    return Finding("unverified" if unread else "pass", "\n".join([summary, *unread]))
