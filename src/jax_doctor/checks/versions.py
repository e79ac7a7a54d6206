"""Checks of the installed versions against each other and the image's lock. They read only metadata."""

from __future__ import annotations

import re
from collections.abc import Iterator

from jax_doctor.exam import OLDEST_JAX, Exam
from jax_doctor.findings import Finding, list_all, list_some, merge, names, stack_fix, two_plugins
from jax_doctor.packages import Package
from jax_doctor.plugins import checker_for
from jax_doctor.requirements import Requirement, canonical, release
from jax_doctor.results import Status

_LOCKED = re.compile(
    r"^([A-Za-z0-9][\w.-]*)(?:\[[^]]*\])?\s*(?:==\s*([^\s;\\]+)|@\s*\S+)\s*(?:;([^\\#\n]*))?", re.M
)
_MAX_DRIFT = 12


def versions(exam: Exam) -> Finding:
    installed = exam.installed
    jax, jaxlib = installed.get("jax"), installed.get("jaxlib")
    if not (jax and jaxlib):
        missing = tuple(name for name in ("jax", "jaxlib") if not installed.get(name))
        fix = installed.install_command(f"jax[cpu]=={jax.version}") if jax else stack_fix(exam)
        return Finding("fail", f"{list_all(missing)}: not installed for this interpreter", missing, fix)
    faults = [*_wrong_jaxlib(exam, jax, jaxlib), *_conflicts(exam, jax), *_duplicate_records(exam)]
    faults += checker_for(exam).check_versions(jax, jaxlib)
    if release(jax.version) < release(OLDEST_JAX):
        faults.append(Finding("unverified", f"the checks are written for jax {OLDEST_JAX} and later"))
    return merge([Finding("pass", f"{list_all(installed.core)} match each other"), *faults])


def _wrong_jaxlib(exam: Exam, jax: Package, jaxlib: Package) -> Iterator[Finding]:
    # Until 0.4.30 jax named jaxlib only in its extras.
    floor = jax.asks_for("jaxlib", "minimum-jaxlib") or Requirement("jaxlib")
    implied = ",".join(filter(None, [floor.specifier.replace("==", ">="), f"<={jax.version}"]))
    wanted = jax.asks_for("jaxlib", "") or Requirement("jaxlib", implied)
    if not wanted.allows(jaxlib.version):
        fix = exam.installed.install_command(jax.pin, str(wanted))
        yield Finding("fail", f"{jax} needs {wanted}, but {jaxlib} is installed", ("jaxlib", "jax"), fix)


def _conflicts(exam: Exam, jax: Package) -> Iterator[Finding]:
    installed, libtpus = exam.installed, exam.installed.libtpus
    if len(installed.cuda_plugins) > 1:
        yield two_plugins(exam)
    if len(libtpus) > 1:
        again = installed.install_command(f"jax[tpu]=={jax.version}")
        fix = f"{installed.uninstall_command(*names(libtpus))} && {again}"
        yield Finding("fail", f"{list_all(libtpus)} install the same libtpu.so", names(libtpus), fix)


def _duplicate_records(exam: Exam) -> Iterator[Finding]:
    for other in exam.installed.duplicates:
        package = exam.installed.by_name[other.name]
        if package in exam.installed.core:
            summary = f"{package} and {other} are both recorded in {package.root}, so its files may be a mix"
            uninstall = exam.installed.uninstall_command(package.name)
            yield Finding("fail", summary, (package.name,), f"{uninstall}; {uninstall}; {stack_fix(exam)}")


def requirements(exam: Exam) -> Finding:
    """`pip check`, for jax and its libraries. Only jax's own requirements fail, as libraries are also run."""
    installed = exam.installed
    checked = installed.present("jax", "jaxlib") + installed.dependents
    findings = [Finding("pass", f"the declared requirements of {len(checked)} packages are met")]
    for package in checked:
        for need, found in installed.unmet(package):
            if (package.name, need.name) == ("jax", "jaxlib"):
                continue
            summary = f"{package} needs {need}, but {found or 'none'} is installed"
            if found in installed.core:  # Moving jax would leave its plugins mismatched.
                fix = installed.install_command(f"{package.name}!={package.version}", found.pin)
                findings.append(Finding("warn", summary, (package.name,), fix))
            else:
                fix = installed.install_command(str(need))
                status: Status = "fail" if package in installed.core else "warn"
                findings.append(Finding(status, summary, (need.name,), fix, () if found else (str(need),)))
    return merge(findings) if checked else Finding("unverified", "jax is not installed")


def read_lock(text: str) -> dict[str, str]:
    """The version of each package in a pip-tools lock. One that is pinned by URL has none."""
    return {
        canonical(name): version
        for name, version, marker in _LOCKED.findall(text)
        if Requirement(name, marker=marker.strip()).applies()
    }


def lock_drift(exam: Exam) -> Finding | None:
    if not exam.options.lock:
        return None
    installed, locked = exam.installed, exam.options.lock
    core = {"jax", "jaxlib", "libtpu", *(need.name for need in exam.accelerator.wanted)}
    changes = {}
    for name in sorted(locked, key=lambda name: name not in core):
        found = installed.get(name)
        if not found or (locked[name] and not Requirement(name, f"=={locked[name]}").allows(found.version)):
            changes[name] = f"{name} {locked[name] or '(a URL)'} -> {found.version if found else 'removed'}"
    if not changes:
        return Finding("pass", f"all {len(locked)} locked packages are at their locked versions")
    pins = [f"{name}=={locked[name]}" for name in changes if locked[name]]
    return Finding(
        "fail" if core & changes.keys() else "warn",
        f"changed since the image was checked: {list_some(list(changes.values()), _MAX_DRIFT)}",
        tuple(changes),
        installed.install_command("--no-deps", *pins) if pins else "install them again from the lock's URLs",
    )
