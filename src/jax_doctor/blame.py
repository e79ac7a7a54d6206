"""Turns an error and its stack into culprits and a fix."""

from __future__ import annotations

import re
from collections.abc import Sequence

from jax_doctor import signs
from jax_doctor.children import Outcome
from jax_doctor.exam import Exam
from jax_doctor.findings import Finding, brief, listed, names, stack_fix
from jax_doctor.packages import Installed, Package

NUMPY_ABI = re.compile(
    r"compiled using NumPy 1\.x|_ARRAY_API not found|numpy\._?core\.\w+ failed to import"
    r"|numpy\.\w+ size changed|compiled against (?:NumPy C-)?(?:API|ABI) version"
    r"|No module named 'numpy\._core"
)
MISSING_MODULE = re.compile(r"No module named '([\w.]+)'")
_MISSING_NAME = re.compile(
    r"module '([\w.]+)' has no attribute|cannot import name '\w+' from '([\w.]+)'|No module named '([\w.]+)'"
    r"|\b(jax)\.[\w.]+ was removed"
)


def diagnose(exam: Exam, doing: str, outcome: Outcome, suspect: Package | None = None) -> Finding:
    """The `fail` for a step that went wrong while `doing` something."""
    text = outcome.error + "\n" + (outcome.log if outcome.died else "")
    return signs.recognise(exam, text) or blame(exam, doing, outcome, suspect)


def blame(exam: Exam, doing: str, outcome: Outcome, suspect: Package | None = None) -> Finding:
    """Blames the innermost library on the stack, and the package whose name it missed unless that is jax.

    `suspect` is the library that was called. It takes the blame when the stack shows no other.
    """
    installed = exam.installed
    frames = [frame for frame in outcome.frames if "/jax_doctor/" not in frame]
    stack = [package for package in (suspect, *map(installed.owner, frames)) if package]
    if nvcc := _namespace_nvcc(installed, outcome):
        summary = f"{doing} fails: {installed.describe('jax')} cannot find the folder of {nvcc}"
        return Finding(
            "fail", summary, (nvcc.name, "jax"), installed.install_command(f"{nvcc.name}<{_series(nvcc)}")
        )
    if NUMPY_ABI.search(outcome.error + outcome.log) and (abi := _numpy_abi(installed, doing, stack)):
        return abi
    provider = named_provider(installed, outcome.error)
    # A provider's own frames, such as its module's __getattr__, only deliver the news.
    callers = [package for package in stack if package is not provider] or stack
    libraries = [package for package in callers if package.name not in ("jax", "jaxlib")]
    users = [
        package for package in libraries if package in installed.dependents + installed.optional_dependents
    ]
    # Under a jax library, or under jax, an unrelated package may be the one that raised.
    suspects = [*(users or callers[:1])[-1:], *libraries[-1:], *([provider] if provider else [])]
    culprits = [package for package in suspects if package.name not in ("jax", "jaxlib")]
    culprits = installed.present(*names(culprits))
    summary = (
        f"{doing} fails with {listed(installed.present(*names(culprits), 'jax'))}: {brief(outcome.error)}"
    )
    if (missing := MISSING_MODULE.search(outcome.error)) and not provider:
        module = missing[1].partition(".")[0]
        asked = [
            str(need) for package in stack[-1:] for need in package.needs() if not installed.get(need.name)
        ]
        fix = installed.install_command(*asked) if asked else f"install the package that provides `{module}`"
        return Finding("fail", summary, names(stack[-1:]), stack_fix(exam) if module == "jaxlib" else fix)
    if not culprits:
        core = installed.present("jax", "jaxlib")
        summary = f"{doing} fails with {listed(core)}: {brief(outcome.error)}"
        return Finding("fail", summary, names(core), f"{stack_fix(exam)} --force-reinstall")
    under_jax = not users and culprits[0] in installed.with_requirements(installed.core)
    change = _dependency_command if under_jax else another_release
    return Finding("fail", summary, names(culprits), change(installed, culprits[0]))


def named_provider(installed: Installed, error: str) -> Package | None:
    """The installed package in which the error says that something is missing."""
    match = _MISSING_NAME.search(error)
    return installed.provider(next(filter(None, match.groups()))) if match else None


def _series(package: Package) -> str:
    return ".".join(package.version.split(".")[:2])


def _namespace_nvcc(installed: Installed, outcome: Outcome) -> Package | None:
    """Older jax reads the nvcc wheel's `__file__`, which is None since it became a namespace package."""
    in_jax = [frame for frame in outcome.frames if "/jax/" in frame]
    if "NoneType" in outcome.error and in_jax and in_jax[-1].endswith("/jax/_src/lib/__init__.py"):
        return installed.get("nvidia-cuda-nvcc-cu12")
    return None


def _dependency_command(installed: Installed, package: Package) -> str:
    """For something that jax itself needs: it is too old if jax says so, and otherwise has moved on."""
    core = installed.present("jax", "jaxlib")
    unmet = [
        need
        for user in core
        for need in user.needs()
        if need.name == package.name and not need.allows(package.version)
    ]
    return installed.install_command(
        *(map(str, unmet) if unmet else [f"{package.name}<{_series(package)}"]), *(user.pin for user in core)
    )


def another_release(installed: Installed, package: Package) -> str:
    """Metadata cannot tell whether a library is too old or too new, so ask for its newest other release."""
    return installed.install_command(
        f"{package.name}!={package.version}", *(jax.pin for jax in installed.present("jax"))
    )


def _numpy_abi(installed: Installed, doing: str, stack: Sequence[Package]) -> Finding | None:
    built = [package for package in stack if package.name != "numpy"]
    if not built:
        return None
    # A compiled module has no frame of its own, so a pure Python caller stands for what it requires.
    required = installed.present(*(need.name for need in built[-1].needs()))
    users_of_numpy = [
        package for package in required if package.asks_for("numpy", "") and package not in installed.core
    ]
    compiled = (
        package
        for package in (built[-1], *users_of_numpy)
        if any(path.endswith(".so") for path in package.paths)
    )
    culprit = next(compiled, built[-1])
    summary = f"{doing} fails: {culprit} was not compiled for the ABI of {installed.describe('numpy')}"
    keep = [package.pin for package in installed.present("numpy", "jax") if package is not culprit]
    if culprit.name == "jaxlib":
        return Finding(
            "fail", summary, ("jaxlib", "numpy"), installed.install_command("--upgrade", "jax", "numpy")
        )
    return Finding(
        "fail",
        summary,
        (culprit.name,),
        installed.install_command(f"{culprit.name}!={culprit.version}", *keep),
    )
