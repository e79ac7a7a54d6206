"""The check that every library built on jax can be imported."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import PurePosixPath

from jax_doctor.blame import MISSING_MODULE, NUMPY_ABI, diagnose, named_provider
from jax_doctor.children import Step, StepResult
from jax_doctor.exam import Exam, Setting
from jax_doctor.findings import Finding, listed, merged, names
from jax_doctor.packages import Installed, Package
from jax_doctor.requirements import canonical

# Importing these is no part of using a library, and may run a program.
_NOT_LIBRARY = {"benchmarks", "bin", "doc", "docs", "example", "examples", "scripts", "setup", "tools"}
_NOT_LIBRARY |= {"conftest", "contrib", "experimental", "google", "internal", "test", "testing", "tests"}


@dataclass(frozen=True)
class _Module:
    name: str
    package: Package
    essential: bool
    """The top level of a package that requires jax. Anything else may need an extra."""


def _modules(package: Package, *, requires_jax: bool) -> list[_Module]:
    """What a user would import: the top level, its subpackages, and the nearest subpackage named jax.

    A package that can do without jax may be huge, so its other subpackages are left out.
    """
    paths = [PurePosixPath(path) for path in package.paths if path.endswith(".py")]
    folders = {path.parent.parts for path in paths if path.name == "__init__.py"}
    public = {
        parts
        for parts in folders | {(path.stem,) for path in paths if len(path.parts) == 1}
        if parts
        and all(part.isidentifier() and part[0] != "_" and part not in _NOT_LIBRARY for part in parts)
    }
    # A top-level package may lie in a namespace, as orbax.checkpoint does.
    tops = {parts for parts in public if len(parts) == 1 or (len(parts) == 2 and parts[:1] not in folders)}
    # Wheels carry stray folders too; prefer those named like the package.
    tops = {parts for parts in tops if canonical(parts[0]) in package.name} or tops
    # An editable install records no sources.
    tops = tops or {(name,) for name in (package.distribution.read_text("top_level.txt") or "").split()}
    below = {parts for parts in public if requires_jax and parts[:-1] in tops}
    for_jax = sorted((parts for parts in public if parts[-1] == "jax"), key=lambda parts: (len(parts), parts))
    return [
        _Module(".".join(parts), package, requires_jax and parts in tops)
        for parts in sorted({*tops, *below, *for_jax[:1]})
    ]


def imports(exam: Exam) -> Finding | None:
    installed = exam.installed
    modules = [
        module
        for package in installed.dependents + installed.optional_dependents
        for module in _modules(package, requires_jax=package in installed.dependents)
    ]
    if not modules:
        return None
    steps = [Step("imports.load_unless_absent", (module.name,)) for module in modules]
    failures: dict[tuple[str, ...], Finding] = {}
    loaded, skipped = [], []
    for module, outcome in zip(modules, exam.run_each(Setting.CPU, steps)):
        if outcome.value:
            outcome = StepResult(error=outcome.value["error"], frames=tuple(outcome.value["frames"]))
        if outcome.ok:
            loaded.append(module.package)
        elif _is_fault(installed, module, outcome):
            finding = diagnose(exam, f"`import {module.name}`", outcome, module.package)
            failures.setdefault(finding.packages, finding)
        else:
            skipped.append(module.name)
    if failures:
        return merged(list(failures.values()))
    summary = f"{len(loaded)} modules of {listed(names(loaded))} import" if loaded else "nothing was imported"
    if skipped:
        summary += f"; skipped, as an optional dependency is missing: {listed(skipped)}"
    return Finding("pass" if loaded else "unverified", summary)


def _is_fault(installed: Installed, module: _Module, outcome: StepResult) -> bool:
    """Otherwise the import failed for want of an extra, or for a reason that is none of jax's."""
    if outcome.died or NUMPY_ABI.search(outcome.error + outcome.log):
        return True
    provider = named_provider(installed, outcome.error)
    if module.essential:
        absent = MISSING_MODULE.search(outcome.error)
        return bool(provider or not absent or not _may_lack(installed, module.package, absent[1]))
    if module.package in installed.dependents:
        lacks_something = outcome.error.startswith(("ImportError", "ModuleNotFoundError"))
        return not (lacks_something and provider in (None, module.package))
    innermost = installed.owner(outcome.frames[-1]) if outcome.frames else None
    return any(package in installed.core + installed.dependents for package in (provider, innermost))


def _may_lack(installed: Installed, package: Package, module: str) -> bool:
    """Whether the package offers the module as an extra, or is itself only another's unused requirement.

    If it is used, importing the package that requires it fails too.
    """
    extras = {need.name for need in package.requirements if "extra" in need.marker}
    required = {need.name for other in installed.dependents for need in other.needs()}
    return canonical(module) in extras or package.name in required
