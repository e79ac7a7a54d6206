"""Turns an error and its stack into culprits and a fix."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jax_doctor import known_errors, providers
from jax_doctor.children import StepResult
from jax_doctor.exam import OLDEST_JAX, Exam
from jax_doctor.findings import Finding, list_all, names, shorten, stack_fix, unique
from jax_doctor.packages import Installed, Package
from jax_doctor.requirements import Requirement, release

_JAX = ("jax", "jaxlib")
NUMPY_ABI = re.compile(
    r"compiled using NumPy 1\.x|_ARRAY_API not found|numpy\._?core\.\w+ failed to import"
    r"|numpy\.\w+ size changed|compiled against (?:NumPy C-)?(?:API|ABI) version"
    r"|No module named 'numpy\._core"
)
MISSING_MODULE = re.compile(r"No module named '([\w.]+)'")
MISSING_LIBRARY = re.compile(r"(lib[\w.+-]{1,80}): cannot open shared object file")
PROTOBUF = re.compile(
    r"Detected (?:incompatible|mismatched) Protobuf Gencode/Runtime|Descriptors can ?not be created directly"
    r"|cannot import name '(?:runtime_version|builder)' from 'google\.protobuf"
)
_MISSING_NAME = re.compile(
    r"module '?([\w.]+)'? has no attribute|cannot import name '\w+' from '([\w.]+)'"
    r"|\b(jax)\.[\w.]+ was removed|'([\w.]+)\.\w+'(?: object)? has no attribute"
)
_NUMPY_REMOVAL = re.compile(r"`n(?:um)?py?\.\w+` was removed")


def diagnose(exam: Exam, doing: str, outcome: StepResult, suspect: Package | None = None) -> Finding:
    """The `fail` for a step that went wrong while `doing` something."""
    return known_errors.recognise(exam, outcome.evidence) or blame(exam, doing, outcome, suspect)


def diagnose_probe(exam: Exam, doing: str, outcome: StepResult) -> Finding:
    """The same for the doctor's own jax code, which may be the one at fault."""
    return unsupported_jax(exam, outcome) or diagnose(exam, doing, outcome)


def unsupported_jax(exam: Exam, outcome: StepResult) -> Finding | None:
    """`unverified` if jax works, and a probe failed only because it was written for other releases."""
    jax = exam.installed.get("jax")
    # The frames of a module's __getattr__ and of jax's wrappers come after the caller's.
    callers = [each for each in outcome.frames if not re.search(r"deprecations\.py|traceback_util\.py", each)]
    in_probe = bool(callers) and "/jax_doctor/probes/" in callers[-1]
    wrong_name = in_probe and re.search(r"'jax[\w.]*'|^\w+: jax\.|unexpected keyword", outcome.error)
    if jax and (wrong_name or release(jax.version) < release(OLDEST_JAX)) and exam.run_bare_jax().ok:
        return Finding("unverified", f"this check is not written for {jax}: {shorten(outcome.error)}")
    return None


@dataclass(frozen=True)
class _Failure:
    exam: Exam
    doing: str
    result: StepResult
    stack: Sequence[Package]
    """The packages that were running, outermost first."""

    def summary(self, *culprits: Package) -> str:
        involved = self.exam.installed.present(*unique([*names(culprits), "jax"] if culprits else _JAX))
        versions = f" with {list_all(involved)}" if involved else ""
        return f"{self.doing} fails{versions}: {shorten(self.result.error)}"


def blame(exam: Exam, doing: str, outcome: StepResult, suspect: Package | None = None) -> Finding:
    """Finds the likeliest cause. `suspect`, the library that was called, counts as the outermost frame."""
    frames = [frame for frame in outcome.frames if "/jax_doctor/" not in frame]
    stack = [package for package in (suspect, *map(exam.installed.owner, frames)) if package]
    failure = _Failure(exam, doing, outcome, stack)
    for cause in (_namespace_nvcc, _numpy_abi, _missing_library, _protobuf, _missing_package):
        if finding := cause(failure):
            return finding
    return blame_unmet_first(exam.installed, _blame_innermost(failure), stack)


def _blame_innermost(failure: _Failure) -> Finding:
    """Blames the innermost library on the stack, and the package that lacks a name unless that is jax."""
    installed = failure.exam.installed
    provider = package_in_error(installed, failure.result.error)
    # A provider's own frames, such as its module's __getattr__, only raise the error.
    callers = [package for package in failure.stack if package is not provider] or failure.stack
    others = [package for package in callers if package.name not in _JAX]
    libraries = [package for package in others if package in installed.built_on_jax]
    # Under a library, or under jax, a package that knows nothing of jax may be the one that raised.
    suspects = [*libraries[-1:], *others[-1:], *filter(None, [provider])]
    culprits = installed.present(*(name for name in names(suspects) if name not in _JAX))
    summary = failure.summary(*culprits)
    if not culprits:
        return Finding("fail", summary, names(installed.present(*_JAX)), stack_fix(failure.exam, again=True))
    if culprits[0] in installed.with_requirements(installed.core) and culprits[0].version:
        # Something that jax itself needs has changed since this jax was released.
        keep = [package.pin for package in installed.present(*_JAX)]
        fix = installed.install_command(f"{culprits[0].name}<{_minor_version(culprits[0])}", *keep)
    else:
        fix = other_release_fix(installed, *culprits)
    return Finding("fail", summary, names(culprits), fix)


def blame_unmet_first(installed: Installed, finding: Finding, stack: Sequence[Package] = ()) -> Finding:
    """A package at a version that a running one does not accept is blamed before the one that failed."""
    users = installed.present(*unique([*finding.packages, *names(reversed(stack))]))
    unmet = [
        (user, need, found)
        for user in users
        for need, found in installed.unmet(user)
        if found and found not in installed.core
    ]
    if not unmet:
        return finding
    causes = [f"{user} needs {need}, but {found} is installed" for user, need, found in unmet]
    wanted = [*(str(need) for _, need, _ in unmet), *(jax.pin for jax in installed.present("jax"))]
    return replace(
        finding,
        summary="\n".join([*causes, finding.summary]),
        packages=unique([*(found.name for _, _, found in unmet), *finding.packages]),
        fix=installed.install_command(*wanted),
        missing=(*(str(need) for _, need, _ in unmet), *finding.missing),
    )


def module_in_error(error: str) -> str:
    """The module in which the error says that a name or a submodule is missing."""
    if absent := MISSING_MODULE.search(error):
        return absent[1] if "." in absent[1] else ""
    if match := _MISSING_NAME.search(error):
        return next(filter(None, match.groups()))
    return "numpy" if _NUMPY_REMOVAL.search(error) else ""


def package_in_error(installed: Installed, error: str) -> Package | None:
    return installed.provider(module) if (module := module_in_error(error)) else None


def other_release_fix(installed: Installed, package: Package, *kept: Package) -> str:
    """Metadata cannot tell whether a library is too old or too new, so ask for its newest other release."""
    other = [f"{package.name}!={package.version}"] if package.version else ["--upgrade", package.name]
    keep = [each.pin for each in (*kept, *installed.present("jax")) if each.version]
    return installed.install_command(*other, *unique(keep))


def _minor_version(package: Package) -> str:
    return ".".join(package.version.split(".")[:2])


def _missing_package(failure: _Failure) -> Finding | None:
    installed, error = failure.exam.installed, failure.result.error
    if not (match := MISSING_MODULE.search(error)) or package_in_error(installed, error):
        return None
    if match[1] in _JAX:
        return Finding("fail", failure.summary(), (match[1],), stack_fix(failure.exam))
    importers = failure.stack[-1:]
    # The innermost frame may be that of a package that imports lazily on behalf of another.
    for package in reversed(failure.stack):
        if package.mentions(providers.python_package(match[1]).name):
            importers = [package, *importers]
            break
    return add_provider(installed, match[1], importers, Finding("fail", failure.summary(*importers)))


def add_provider(
    installed: Installed, module: str, importers: Sequence[Package], finding: Finding
) -> Finding:
    """Adds the package that has the module, if that is known or some package's metadata names it."""
    need = providers.python_package(module)
    unmet = [each for package in importers for each, found in installed.unmet(package) if not found]
    mentioned = any(package.mentions(need.name) for package in installed.by_name.values())
    if declared := [each for each in unmet if each.name == need.name and each.specifier]:
        needs = declared[:1]
    elif providers.known_python_package(module) or mentioned:
        needs = [need]
    else:
        needs = unmet
    if not needs:
        fix = f"install the package that provides `{module}`"
        return replace(finding, packages=names(importers), fix=fix)
    return replace(
        finding,
        packages=unique([*(need.name for need in needs), *names(importers)]),
        fix=installed.install_command(*map(str, needs)),
        missing=tuple(str(need) for need in needs if not installed.get(need.name)),
    )


def _missing_library(failure: _Failure) -> Finding | None:
    if not (match := MISSING_LIBRARY.search(failure.result.error)):
        return None
    culprits = failure.stack[-1:]
    finding = Finding("fail", failure.summary(*culprits), names(culprits))
    if debian := providers.debian_package(match[1]):
        return replace(finding, fix=failure.exam.installed.apt_command(debian), apt=(debian,))
    return replace(finding, fix=f"install {match[1]}, or add its folder to LD_LIBRARY_PATH")


def _protobuf(failure: _Failure) -> Finding | None:
    if not PROTOBUF.search(error := failure.result.error):
        return None
    owners = [package for package in failure.stack if package.name != "protobuf"][-1:]
    if generated := re.search(r"gencode (\d+)\.([\d.]*\d)", error):
        wanted = Requirement("protobuf", f">={generated[1]}.{generated[2]},<{int(generated[1]) + 1}")
    elif "Descriptors" in error:
        wanted = Requirement("protobuf", "<3.21")
    else:
        wanted = Requirement("protobuf", ">=5.27" if "runtime_version" in error else ">=3.20")
    installed = failure.exam.installed
    summary = failure.summary(*owners, *installed.present("protobuf"))
    # Generated code that is too old is the owner's fault. A runtime that is too old is protobuf's.
    if owners and "Descriptors" in error:
        return Finding("fail", summary, (*names(owners), "protobuf"), other_release_fix(installed, *owners))
    return Finding("fail", summary, ("protobuf", *names(owners)), installed.install_command(str(wanted)))


def _namespace_nvcc(failure: _Failure) -> Finding | None:
    """Older jax reads the nvcc wheel's `__file__`, which is None since it became a namespace package."""
    installed, result = failure.exam.installed, failure.result
    nvcc = installed.get("nvidia-cuda-nvcc-cu12")
    innermost = next((frame for frame in reversed(result.frames) if "/jax/" in frame), "")
    if not (nvcc and "NoneType" in result.error and innermost.endswith("/jax/_src/lib/__init__.py")):
        return None
    summary = f"{failure.doing} fails: {installed.describe('jax')} cannot find the folder of {nvcc}"
    fix = installed.install_command(f"{nvcc.name}<{_minor_version(nvcc)}")
    return Finding("fail", summary, (nvcc.name, "jax"), fix)


def _numpy_abi(failure: _Failure) -> Finding | None:
    installed = failure.exam.installed
    built = [package for package in failure.stack if package.name != "numpy"]
    if not (built and NUMPY_ABI.search(failure.result.error + failure.result.log)):
        return None
    # A compiled module has no frame of its own, so it is sought among the requirements of its Python caller.
    required = installed.present(*(need.name for need in built[-1].needs()))
    users_of_numpy = [each for each in required if each.asks_for("numpy", "") and each not in installed.core]
    compiled = (each for each in (built[-1], *users_of_numpy) if any(p.endswith(".so") for p in each.paths))
    culprit = next(compiled, built[-1])
    numpy = installed.describe("numpy") or "this NumPy"
    summary = f"{failure.doing} fails: {culprit} was not compiled for the ABI of {numpy}"
    if culprit.name == "jaxlib":
        return Finding("fail", summary, ("jaxlib", "numpy"), installed.install_command("numpy<2"))
    fix = other_release_fix(installed, culprit, *installed.present("numpy"))
    return Finding("fail", summary, (culprit.name,), fix)
