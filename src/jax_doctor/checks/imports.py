"""The check that the libraries built on jax, and the packages that the user asked for, can be imported."""

from __future__ import annotations

from dataclasses import replace

from jax_doctor import known_errors, providers
from jax_doctor.blame import MISSING_LIBRARY, MISSING_MODULE, NUMPY_ABI, PROTOBUF, diagnose, named_provider
from jax_doctor.children import StepResult
from jax_doctor.exam import Exam
from jax_doctor.findings import Finding, listed, merged, names, some
from jax_doctor.packages import Installed
from jax_doctor.results import Status
from jax_doctor.sweep import MAX_OTHERS, Module, import_alone, is_named_like, libraries, others, sweep


def imports(exam: Exam) -> Finding | None:
    if not libraries(exam.installed):
        return None
    failures: dict[tuple[object, ...], Finding] = {}
    loaded, skipped, broken = [], [], set()
    for module, result in sweep(exam).imported.items():
        if module.package in broken:
            continue
        if not result.ok and _severity(exam, module, result):
            result = import_alone(exam, module.name)
        if result.ok:
            loaded.append(module.package)
        elif status := _severity(exam, module, result):
            finding = replace(
                diagnose(exam, f"`import {module.name}`", result, module.package), status=status
            )
            failures.setdefault((status, finding.packages[:1] or finding.summary), finding)
            if status == "fail":
                broken.add(module.package)
        else:
            skipped.append(module.name)
    if failures:
        return merged(list(failures.values()))
    summary = f"{len(loaded)} modules of {listed(names(loaded))} import" if loaded else "nothing was imported"
    if skipped:
        summary += f"; skipped, as they are optional and do not import: {some(skipped)}"
    if (count := len(others(exam.installed))) > MAX_OTHERS:
        summary += f"; {count} packages that do not use jax were not imported"
    return Finding("pass" if loaded else "unverified", summary)


def _severity(exam: Exam, module: Module, result: StepResult) -> Status | None:
    """None if the import failed for lack of an extra, or for a reason that no package's version explains."""
    installed, package = exam.installed, module.package
    requires_jax, asked_for = package in installed.dependents, package in installed.top_level
    provider = named_provider(installed, result.error)
    if (
        (absent := MISSING_MODULE.search(result.error))
        and not provider
        and not NUMPY_ABI.search(result.error)
    ):
        if not module.is_top or _may_lack(installed, module, absent[1]):
            return None
        return "fail" if requires_jax or is_named_like(module.name.partition(".")[0], package) else "warn"
    if library := MISSING_LIBRARY.search(result.error):
        if providers.NVIDIA_LIBRARY.match(library[1]):  # The driver is only on a host with a GPU.
            return None
        return "fail" if module.is_top and (requires_jax or asked_for) else "warn"
    if module.is_top and requires_jax:
        return "fail"
    # A missing submodule of another package is often a plugin of that package, installed separately.
    if "circular import" in result.error or (absent and not module.is_top and provider not in installed.core):
        return None
    innermost = installed.owner(result.frames[-1]) if result.frames else None
    about_jax = any(
        each in installed.core + installed.dependents for each in {provider, innermost} - {package}
    )
    mismatch = provider not in (None, package) or NUMPY_ABI.search(result.error + result.log)
    known = PROTOBUF.search(result.error) or known_errors.recognise(exam, result.error)
    if not (result.died or about_jax or mismatch or known):
        lacks_something = result.error.startswith(("ImportError", "ModuleNotFoundError"))
        return "warn" if requires_jax and asked_for and not lacks_something else None
    # If another library used this module, that library's own import would fail too.
    return "fail" if asked_for or (about_jax and not requires_jax) else "warn"


def _may_lack(installed: Installed, module: Module, absent: str) -> bool:
    """Whether the absent module is one of the package's extras, or nothing may ever import the package."""
    package, name = module.package, providers.python_package(absent).name
    if any(need.name == name and "extra" in need.marker for need in package.requirements):
        return all(need.name != name for need in package.needs())
    # A library that works with several frameworks, as Keras does, may default to another.
    other_framework = name in ("tensorflow", "torch") and package in installed.optional_dependents
    return other_framework or package not in installed.top_level
