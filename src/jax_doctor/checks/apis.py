"""Checks for uses of jax names and keywords that the installed jax no longer has, or does not have yet."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path, PurePath

from jax_doctor.blame import another_release, diagnose
from jax_doctor.checks.backend import JAX_IS_BROKEN
from jax_doctor.checks.libraries import works
from jax_doctor.children import Step, StepResult
from jax_doctor.exam import Exam, Setting
from jax_doctor.findings import Finding, listed, merged, names
from jax_doctor.packages import Package
from jax_doctor.sources import is_test

_SHOWN_PER_PACKAGE = 20


def _scan(exam: Exam, files: list[str]) -> StepResult:
    return exam.run(Setting.CPU, Step("apis.scan", (tuple(files),)))[0]


def removed_apis(exam: Exam) -> Finding | None:
    installed = exam.installed
    owners = {
        str(package.root / path): package
        for package in installed.dependents + installed.optional_dependents
        for path in sorted(package.paths)
        if path.endswith(".py") and not is_test(PurePath(path))
    }
    if not owners:
        return None
    outcome = _scan(exam, list(owners))
    if not outcome.ok:
        return diagnose(exam, "resolving jax's names", outcome)
    findings = [Finding("pass", f"{outcome.value['uses']} uses of jax in installed packages resolve")]
    for package in installed.present(*names(owners.values())):
        stale = [
            (place, problem) for file, place, problem in outcome.value["stale"] if owners[file] is package
        ]
        if stale:
            findings.append(_stale_in(exam, package, stale))
    return merged(findings)


def _stale_in(exam: Exam, package: Package, stale: list[tuple[str, str]]) -> Finding:
    lines = [f"{place.replace(f'{package.root}/', '', 1)}: {problem}" for place, problem in stale]
    if len(lines) > _SHOWN_PER_PACKAGE:
        lines[_SHOWN_PER_PACKAGE:] = [f"and {len(lines) - _SHOWN_PER_PACKAGE} more in {package}"]
    # Libraries that are developed beside jax ship opt-in features written for its next release.
    if all(problem.startswith("jax.experimental.") for _, problem in stale) and works(exam, package):
        return Finding(
            "pass", "\n".join([f"{package} works, but names experimental APIs that are absent:", *lines])
        )
    return Finding("warn", "\n".join(lines), (package.name,), another_release(exam.installed, package))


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
    outcome = _scan(exam, files)
    if not outcome.ok:
        return diagnose(exam, "resolving jax's names", outcome)
    lines = [f"{place}: {problem}" for _, place, problem in outcome.value["stale"]]
    unread = [f"{file}: cannot be parsed, so it was not read" for file in outcome.value["unreadable"]]
    if lines:
        fix = f"change these lines for {exam.installed.describe('jax')}: https://docs.jax.dev/en/latest/changelog.html"
        return Finding("warn", "\n".join(lines + unread), fix=fix)
    summary = f"{outcome.value['uses']} uses of jax in {len(files) - len(unread)} files resolve"
    return Finding("unverified" if unread else "pass", "\n".join([summary, *unread]))
