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
from jax_doctor.exam import Exam, Mode
from jax_doctor.findings import Finding, list_all, list_some, merge, shorten, unique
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
    traced = exam.run(Mode.CPU, Step("host.find_missing_libraries", (paths,)))[0]
    if not traced.ok:
        return Finding("unverified", f"the dynamic loader cannot be queried: {shorten(traced.error)}")
    # A wheel may load another wheel's library first, and Python's own are found through its executable.
    provided = {path.name for path in (*map(Path, paths), *Path(sys.base_prefix).glob("lib/*"))}
    findings, optional = [], []
    for package, own in files.items():
        lacking = {path: _lacking(traced.value.get(str(package.root / path), []), provided) for path in own}
        if finding := _judge_unloadable(exam, package, lacking):
            findings.append(finding)
        elif any(lacking.values()):
            optional.append(package.name)
    summary = f"{len(paths)} shared libraries find the system libraries that they need"
    if optional:
        summary += f", except for optional parts of {list_some(optional)}"
    return merge([Finding("pass", summary), *findings])


def _lacking(unresolved: list[str], provided: set[str]) -> set[str]:
    # NVIDIA's libraries and driver have checks of their own.
    return {name for name in unresolved if name not in provided and not providers.NVIDIA_LIBRARY.match(name)}


def _judge_unloadable(exam: Exam, package: Package, lacking: dict[str, set[str]]) -> Finding | None:
    """None unless the package's main code is affected. Many wheels carry optional plugins, as for MPI."""
    blocked = list(filter(lacking.get, lacking))
    if not blocked or package in exam.installed.nvidia:
        return None
    errors = [import_alone(exam, module).error for module in top_modules(package)]
    asked_for, entirely = package in exam.installed.top_level, len(blocked) == len(lacking)
    public = list(filter(_PUBLIC_EXTENSION.fullmatch, blocked))
    if any(map(MISSING_LIBRARY.search, errors)):
        affected, effect, fatal = blocked, "cannot be imported", asked_for
    elif asked_for and (entirely or public):
        affected = public or blocked
        effect, fatal = f"cannot load {list_some(affected, 2)}", entirely
    else:
        return None
    needed = sorted({name for path in affected for name in lacking[path]})
    apt = unique(filter(None, map(providers.debian_package, needed)))
    summary = f"{package} {effect}, as this system lacks {list_all(needed)}"
    fix = exam.installed.apt_command(*apt) if apt else f"install {list_all(needed)}"
    return Finding("fail" if fatal else "warn", summary, (package.name,), fix, apt=apt)


def protobuf(exam: Exam) -> Finding | None:
    installed = exam.installed
    if not (runtime := installed.get("protobuf")):
        return None
    findings: list[Finding] = []
    count = 0
    for package in installed.by_name.values():
        generated = filter(_GENERATED.search, package.paths)
        paths = sorted(path for path in generated if not is_test(PurePath(path)))
        count += len(paths)
        unfit = [path for path in paths if not _fits(package.root / path, release(runtime.version))]
        # Some packages carry one copy of their code for each major version of protobuf, and choose at import.
        fitting = {_GENERATED.findall(path)[0] for path in {*paths} - {*unfit}}
        if unfit := [path for path in unfit if _GENERATED.findall(path)[0] not in fitting]:
            findings += _confirm_by_import(exam, package, unfit[0], mostly=2 * len(unfit) > len(paths))
    return merge([Finding("pass", f"{count} generated modules were compared with {runtime}"), *findings])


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


def _confirm_by_import(exam: Exam, package: Package, path: str, *, mostly: bool) -> Iterator[Finding]:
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
