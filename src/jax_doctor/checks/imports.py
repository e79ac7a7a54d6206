"""The check that the libraries built on jax, and the packages that the user asked for, can be imported."""

from __future__ import annotations

from dataclasses import replace

from jax_doctor import known_errors, providers, sweep
from jax_doctor.blame import MISSING_LIBRARY, MISSING_MODULE, NUMPY_ABI, PROTOBUF, diagnose, package_in_error
from jax_doctor.children import StepResult
from jax_doctor.exam import Exam
from jax_doctor.findings import Finding, list_all, list_some, merge, names
from jax_doctor.packages import Installed, Package
from jax_doctor.results import Status
from jax_doctor.sweep import Module, import_alone, is_named_like


def imports(exam: Exam) -> Finding | None:
    if not sweep.packages_to_import(exam.installed):
        return None
    failures: dict[tuple[object, ...], Finding] = {}
    loaded, skipped, broken = [], [], set()
    for module, result in sweep.import_libraries(exam).imported.items():
        if module.package in broken:
            continue
        if not result.ok and _severity(exam, module, result):
            result = import_alone(exam, module.name)
        if result.ok:
            loaded.append(module.package)
        elif status := _severity(exam, module, result):
            finding = diagnose(exam, f"`import {module.name}`", result, module.package)
            cause = finding.packages[:1] or finding.summary
            failures.setdefault((status, cause), replace(finding, status=status))
            if status == "fail":
                broken.add(module.package)
        else:
            skipped.append(module.name)
    if failures:
        return merge(list(failures.values()))
    packages = list_all(names(loaded))
    summary = f"{len(loaded)} modules of {packages} import" if loaded else "nothing was imported"
    if skipped:
        summary += f"; skipped, as they are optional and do not import: {list_some(skipped)}"
    if (count := len(sweep.unrelated_packages(exam.installed))) > sweep.MAX_UNRELATED:
        summary += f"; {count} packages that do not use jax were not imported"
    return Finding("pass" if loaded else "unverified", summary)


def _severity(exam: Exam, module: Module, result: StepResult) -> Status | None:
    """None if the import failed for lack of an extra, or for a reason that no package's version explains."""
    installed, package = exam.installed, module.package
    provider, absent = package_in_error(installed, result.error), MISSING_MODULE.search(result.error)
    if absent and not provider and not NUMPY_ABI.search(result.error):
        return _missing_package_severity(installed, module, absent[1])
    if library := MISSING_LIBRARY.search(result.error):
        if providers.NVIDIA_LIBRARY.match(library[1]):  # The driver is only on a host with a GPU.
            return None
        return "fail" if module.is_top and package in installed.dependents + installed.top_level else "warn"
    if module.is_top and package in installed.dependents:
        return "fail"
    # A missing submodule of another package is often a plugin of that package, installed separately.
    if "circular import" in result.error or (absent and not module.is_top and provider not in installed.core):
        return None
    return _mismatch_severity(exam, package, result)


def _mismatch_severity(exam: Exam, package: Package, result: StepResult) -> Status | None:
    installed, provider = exam.installed, package_in_error(exam.installed, result.error)
    requires_jax, asked_for = package in installed.dependents, package in installed.top_level
    innermost = installed.owner(result.frames[-1]) if result.frames else None
    about_jax = bool(({provider, innermost} - {package}) & {*installed.core, *installed.dependents})
    mismatch = provider not in (None, package) or NUMPY_ABI.search(result.error + result.log)
    known = PROTOBUF.search(result.error) or known_errors.recognise(exam, result.error)
    if not (result.died or about_jax or mismatch or known):
        lacks_something = result.error.startswith(("ImportError", "ModuleNotFoundError"))
        return "warn" if requires_jax and asked_for and not lacks_something else None
    # If another library used this module, that library's own import would fail too.
    return "fail" if asked_for or (about_jax and not requires_jax) else "warn"


def _missing_package_severity(installed: Installed, module: Module, absent: str) -> Status | None:
    if not module.is_top or _may_lack(installed, module, absent):
        return None
    is_main_module = module.package in installed.dependents or is_named_like(module.name, module.package)
    return "fail" if is_main_module else "warn"


def _may_lack(installed: Installed, module: Module, absent: str) -> bool:
    """Whether the absent module is one of the package's extras, or nothing may ever import the package."""
    package, name = module.package, providers.python_package(absent).name
    if any(need.name == name and "extra" in need.marker for need in package.requirements):
        return all(need.name != name for need in package.needs())
    # A library that works with several frameworks, as Keras does, may default to another.
    other_framework = name in ("tensorflow", "torch") and package in installed.optional_dependents
    return other_framework or package not in installed.top_level
