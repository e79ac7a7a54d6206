"""Checks of what wheels hold besides handwritten Python: shared libraries, and generated protobuf code."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from jax_doctor import providers
from jax_doctor.blame import MISSING_LIBRARY, PROTOBUF, blame
from jax_doctor.children import Step
from jax_doctor.exam import Exam, Setting
from jax_doctor.findings import Finding, brief, listed, merged, some
from jax_doctor.packages import Package
from jax_doctor.requirements import release
from jax_doctor.sources import is_test
from jax_doctor.sweep import import_alone, top_modules

_SHARED = re.compile(r"\.so(?:\.\d+)*$")
_PUBLIC_EXTENSION = re.compile(r"(?:[A-Za-z]\w*/)?[A-Za-z]\w*\.(?:cpython-[\w-]+|abi3)\.so")
_GENERATED = re.compile(r"(\w+)_pb2(?!_grpc)\w*\.py$")
_GENCODE = re.compile(rb"ValidateProtobufRuntimeVersion\(\s*[\w.]+,\s*(\d+),\s*(\d+),\s*(\d+)")


def shared_libraries(exam: Exam) -> Finding | None:
    packages = exam.installed.by_name.values()
    files = {package: sorted(filter(_SHARED.search, package.paths)) for package in packages}
    paths = tuple(str(package.root / path) for package in packages for path in files[package])
    if not paths:
        return None
    traced = exam.run(Setting.CPU, Step("host.missing_libraries", (paths,)))[0]
    if not traced.ok:
        return Finding("unverified", f"the dynamic loader cannot be queried: {brief(traced.error)}")
    # A wheel may load another wheel's library first, and Python's own are found through its executable.
    provided = {PurePath(path).name for path in paths} | {
        each.name for each in Path(sys.base_prefix).glob("lib/*")
    }
    findings, optional = [], []
    for package in packages:
        blocked = {}
        for path in files[package]:
            absent = set(traced.value.get(str(package.root / path), ())) - provided
            # NVIDIA's libraries and driver have checks of their own.
            if needed := sorted(name for name in absent if not providers.NVIDIA_LIBRARY.match(name)):
                blocked[path] = needed
        if blocked and (finding := _unloadable(exam, package, blocked, len(blocked) == len(files[package]))):
            findings.append(finding)
        elif blocked:
            optional.append(package.name)
    summary = f"{len(paths)} shared libraries find the system libraries that they need"
    if optional:
        summary += f", except for optional parts of {some(optional)}"
    return merged([Finding("pass", summary), *findings])


def _unloadable(
    exam: Exam, package: Package, blocked: dict[str, list[str]], entirely: bool
) -> Finding | None:
    """None if only plugins are affected, such as those for MPI, which many wheels carry."""
    if package in exam.installed.nvidia:
        return None
    errors = [import_alone(exam, module).error for module in top_modules(package)]
    stops_import = any(map(MISSING_LIBRARY.search, errors))
    asked_for = package in exam.installed.top_level
    public = [path for path in blocked if _PUBLIC_EXTENSION.fullmatch(path)]
    if not (stops_import or (asked_for and (entirely or public))):
        return None
    affected = list(blocked) if stops_import else public or list(blocked)
    needed = sorted({name for path in affected for name in blocked[path]})
    apt = tuple(dict.fromkeys(filter(None, map(providers.debian_package, needed))))
    effect = "cannot be imported" if stops_import else f"cannot load {some(affected, 2)}"
    return Finding(
        "fail" if asked_for and (stops_import or entirely) else "warn",
        f"{package} {effect}, as this system lacks {listed(needed)}",
        (package.name,),
        exam.installed.apt_command(*apt) if apt else f"install {listed(needed)}",
        apt=apt,
    )


def protobuf(exam: Exam) -> Finding | None:
    installed = exam.installed
    if not (runtime := installed.get("protobuf")):
        return None
    findings: list[Finding] = []
    count = 0
    for package in installed.by_name.values():
        paths = sorted(
            path for path in package.paths if _GENERATED.search(path) and not is_test(PurePath(path))
        )
        count += len(paths)
        unfit = [path for path in paths if not _fits(package.root / path, release(runtime.version))]
        # Some packages carry one copy of their code for each major version of protobuf, and choose at import.
        fitting = {_GENERATED.findall(path)[0] for path in {*paths} - {*unfit}}
        if unfit := [path for path in unfit if _GENERATED.findall(path)[0] not in fitting]:
            findings += _confirmed(exam, package, unfit[0], mostly=2 * len(unfit) > len(paths))
    return merged([Finding("pass", f"{count} generated modules were compared with {runtime}"), *findings])


def _fits(file: Path, runtime: tuple[int, ...]) -> bool:
    try:
        code = file.read_bytes()
    except OSError:  # The `files` check reports that.
        return True
    if generated := _GENCODE.search(code):
        version = release(b".".join(generated.groups()).decode())
        # Some runtimes also refuse code from an older major version, which only importing it can show.
        return version <= runtime and version[0] + 1 >= runtime[0]
    if b"import builder" in code:
        return runtime >= (3, 20)
    return runtime < (4,) or b"_descriptor.FieldDescriptor(" not in code


def _confirmed(exam: Exam, package: Package, path: str, *, mostly: bool) -> Iterator[Finding]:
    module = path.removesuffix(".py").replace("/", ".")
    result = import_alone(exam, module)
    if PROTOBUF.search(result.error):
        installed = exam.installed
        users = installed.top_level + installed.dependents
        required = any(need.name == package.name for user in users for need in installed.needs(user))
        # Outdated generated code is often left behind in a dependency. If it is imported, `imports` fails.
        if package in installed.top_level or "Descriptors" not in result.error:
            finding = blame(exam, f"`import {module}`", result, package)
            yield replace(finding, status="fail" if mostly and (package in users or required) else "warn")
