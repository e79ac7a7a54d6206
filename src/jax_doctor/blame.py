"""Turns an error and its stack into culprits and a fix."""

from __future__ import annotations

import re
from collections.abc import Sequence

from jax_doctor import known_errors
from jax_doctor.children import StepResult
from jax_doctor.exam import Exam
from jax_doctor.findings import Finding, brief, listed, names, stack_fix
from jax_doctor.packages import Installed, Package

_JAX = ("jax", "jaxlib")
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


def diagnose(exam: Exam, doing: str, outcome: StepResult, suspect: Package | None = None) -> Finding:
    """The `fail` for a step that went wrong while `doing` something."""
    return known_errors.recognise(exam, outcome.evidence) or blame(exam, doing, outcome, suspect)


def blame(exam: Exam, doing: str, outcome: StepResult, suspect: Package | None = None) -> Finding:
    """Blames the innermost library on the stack, and the package whose name it missed unless that is jax.

    `suspect` is the library that was called. It takes the blame when the stack shows no other.
    """
    installed = exam.installed
    frames = [frame for frame in outcome.frames if "/jax_doctor/" not in frame]
    stack = [package for package in (suspect, *map(installed.owner, frames)) if package]
    if known := _namespace_nvcc(installed, doing, outcome) or _numpy_abi(installed, doing, outcome, stack):
        return known
    provider = named_provider(installed, outcome.error)
    culprits = _culprits(installed, stack, provider)
    involved = installed.present(*names(culprits), "jax") if culprits else installed.present("jax", "jaxlib")
    summary = f"{doing} fails with {listed(involved)}: {brief(outcome.error)}"
    if (missing := MISSING_MODULE.search(outcome.error)) and not provider and stack:
        return Finding("fail", summary, (stack[-1].name,), _supply_command(exam, stack[-1], missing[1]))
    if not culprits:
        return Finding("fail", summary, names(involved), f"{stack_fix(exam)} --force-reinstall")
    under_jax = culprits[0] in installed.with_requirements(installed.core)
    change = _dependency_command if under_jax else another_release
    return Finding("fail", summary, names(culprits), change(installed, culprits[0]))


def _culprits(installed: Installed, stack: Sequence[Package], provider: Package | None) -> list[Package]:
    # A provider's own frames, such as its module's __getattr__, only raise the error.
    callers = [package for package in stack if package is not provider] or stack
    others = [package for package in callers if package.name not in _JAX]
    built_on_jax = installed.dependents + installed.optional_dependents
    libraries = [package for package in others if package in built_on_jax]
    # Under a library, or under jax, a package that knows nothing of jax may be the one that raised.
    suspects = [*libraries[-1:], *others[-1:], *filter(None, [provider])]
    return installed.present(*(name for name in names(suspects) if name not in _JAX))


def _supply_command(exam: Exam, importer: Package, module: str) -> str:
    if module == "jaxlib":
        return stack_fix(exam)
    if asked := [str(need) for need in importer.needs() if not exam.installed.get(need.name)]:
        return exam.installed.install_command(*asked)
    return f"install the package that provides `{module}`"


def named_provider(installed: Installed, error: str) -> Package | None:
    """The installed package in which the error says that something is missing."""
    match = _MISSING_NAME.search(error)
    return installed.provider(next(filter(None, match.groups()))) if match else None


def _series(package: Package) -> str:
    return ".".join(package.version.split(".")[:2])


def _namespace_nvcc(installed: Installed, doing: str, outcome: StepResult) -> Finding | None:
    """Older jax reads the nvcc wheel's `__file__`, which is None since it became a namespace package."""
    nvcc = installed.get("nvidia-cuda-nvcc-cu12")
    innermost = next((frame for frame in reversed(outcome.frames) if "/jax/" in frame), "")
    if not (nvcc and "NoneType" in outcome.error and innermost.endswith("/jax/_src/lib/__init__.py")):
        return None
    summary = f"{doing} fails: {installed.describe('jax')} cannot find the folder of {nvcc}"
    return Finding(
        "fail", summary, (nvcc.name, "jax"), installed.install_command(f"{nvcc.name}<{_series(nvcc)}")
    )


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


def _numpy_abi(
    installed: Installed, doing: str, outcome: StepResult, stack: Sequence[Package]
) -> Finding | None:
    built = [package for package in stack if package.name != "numpy"]
    if not (built and NUMPY_ABI.search(outcome.error + outcome.log)):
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
