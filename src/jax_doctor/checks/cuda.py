"""Checks of what a CUDA plugin needs around it: NVIDIA's libraries and ptxas."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from jax_doctor.children import Step, StepResult
from jax_doctor.exam import Exam, Mode
from jax_doctor.findings import Finding, list_all, merge, names, shorten, stack_fix, unique
from jax_doctor.packages import Package
from jax_doctor.plugins.cuda import needs_all_of_cuda
from jax_doctor.requirements import Requirement, release

# For each library: its file's stem, and the units of major and minor in the number that it reports.
_LIBRARIES = {
    "cuda_runtime": ("libcudart", 1000, 10),
    "cublas": ("libcublas", 10000, 100),
    "cudnn": ("libcudnn", 10000, 100),
    "cufft": ("libcufft", 1000, 100),
    "cusolver": ("libcusolver", 1000, 100),
    "cusparse": ("libcusparse", 1000, 100),
}


def _query_plugin(exam: Exam) -> list[StepResult]:
    """jax's CUDA folder, plugin discovery, each library's version, and what is then mapped."""
    steps = [Step("jax_internals.cuda_folder"), Step("jax_internals.discover_plugins")]
    steps += [Step("cuda.library_version", (exam.device, name)) for name in _LIBRARIES]
    steps.append(Step("cuda.mapped_libraries"))
    outcomes = exam.run(Mode.PLUGINS, *steps)
    # Old plugins crash when asked about a library that is absent, so go on to the next.
    return exam.run_each(Mode.PLUGINS, steps) if outcomes[2:] and outcomes[-1].died else outcomes


def _unanswered(outcome: StepResult) -> Finding:
    return Finding("unverified", f"the plugin cannot be queried: {shorten(outcome.error)}")


def _wheel_requirements(exam: Exam) -> list[Requirement]:
    """NVIDIA's wheels that the plugin, or an older jax, lists for this CUDA."""
    needs = [need for package in exam.plugin for need in package.needs("with-cuda")]
    needs += [need for jax in exam.installed.present("jax") for need in jax.needs(exam.device)]
    return [need for need in needs if need.name.startswith("nvidia-")]


def _wheel_files(exam: Exam) -> dict[str, Package]:
    wheels = exam.installed.present(*(need.name for need in _wheel_requirements(exam)))
    return {str(wheel.root / path): wheel for wheel in wheels for path in wheel.paths}


def _wheel_of(exam: Exam, stem: str) -> list[Package]:
    files = _wheel_files(exam)
    return [files[path] for path in files if Path(path).name.partition(".")[0] == stem][:1]


def _judge_absent(exam: Exam, what: str, stem: str) -> Finding:
    if wheel := _wheel_of(exam, stem):
        summary = f"{what} is in {wheel[0]}, but cannot be used"
        return Finding("fail", summary, names(wheel), exam.installed.reinstall_command(*wheel))
    if not needs_all_of_cuda(exam):
        return Finding("unverified", f"not found here, but the machine with the GPU may have it: {what}")
    missing = unique(need.name for need in _wheel_requirements(exam) if not exam.installed.get(need.name))
    return Finding("fail", f"not found: {what}", missing, stack_fix(exam))


def cuda_libraries(exam: Exam) -> Finding:
    findings = [*_too_old_wheels(exam)]
    answers = _query_plugin(exam)
    findings += _shadowing_copies(exam, answers[-1].value or [])
    if not answers[-1].ok:
        return merge([*findings, _unanswered(answers[-1])])
    versions = {name: outcome.value or [None, None] for name, outcome in zip(_LIBRARIES, answers[2:])}
    unloadable = [_LIBRARIES[name][0] for name, (loaded, _) in versions.items() if not loaded]
    if unloadable and not any(_wheel_of(exam, stem) for stem in unloadable):
        findings.append(_judge_absent(exam, list_all(unloadable), ""))
    else:
        findings += [_judge_absent(exam, stem, stem) for stem in unloadable]
    findings += filter(None, (_judge_age(exam, name, *pair) for name, pair in versions.items() if pair[0]))
    if findings:
        return merge(findings)
    found = list_all(f"{_LIBRARIES[name][0]} {_decode(name, pair[0])}" for name, pair in versions.items())
    return Finding("pass", f"{found} load, and none is older than the plugin was built for")


def _too_old_wheels(exam: Exam) -> Iterator[Finding]:
    """`pip check` ignores these requirements, as they belong to an extra."""
    for need in _wheel_requirements(exam):
        if (wheel := exam.installed.get(need.name)) and not need.allows(wheel.version):
            summary = f"{wheel} is installed, but the plugin needs {need}"
            yield Finding("fail", summary, (wheel.name,), exam.installed.install_command(str(need)))


def _decode(name: str, number: int) -> str:
    """The major and minor version in the number that a library reports."""
    _, major, minor = _LIBRARIES[name]
    if name == "cudnn" and number < major:  # cuDNN 8 counted in thousands.
        major = 1000
    return f"{number // major}.{number % major // minor}"


def _judge_age(exam: Exam, name: str, loaded_number: int, built_number: int) -> Finding | None:
    loaded, built = _decode(name, loaded_number), _decode(name, built_number)
    if release(loaded) >= release(built):
        return None
    stem = _LIBRARIES[name][0]
    wheel = _wheel_of(exam, stem)
    # Within a major version NVIDIA keeps older libraries usable, but XLA refuses an older cuDNN.
    return Finding(
        "fail" if name == "cudnn" or release(loaded)[:1] < release(built)[:1] else "warn",
        f"{stem} {loaded} is loaded, but the plugin was built for {built}",
        names(wheel),
        exam.installed.install_command("--upgrade", *names(wheel)) if wheel else stack_fix(exam),
    )


def _shadowing_copies(exam: Exam, mapped: list[str]) -> Iterator[Finding]:
    """Copies of the wheels' libraries on LD_LIBRARY_PATH, which the loader searches before the wheels."""
    own = {Path(path): package for path, package in _wheel_files(exam).items() if ".so." in Path(path).name}
    for folder in filter(None, exam.environ.get("LD_LIBRARY_PATH", "").split(":")):
        copies = {
            copy: package
            for path, package in sorted(own.items())
            if os.access(copy := Path(folder, path.name), os.R_OK) and copy.resolve() != path.resolve()
        }
        if copies:
            used = [copy.name for copy in copies if str(copy.resolve()) in mapped]
            effect = f"{list_all(used)} from there is loaded" if used else "they may be loaded"
            summary = f"LD_LIBRARY_PATH has {folder}, with its own {list_all(copy.name for copy in copies)}"
            fix = f"remove {folder} from LD_LIBRARY_PATH"
            yield Finding("warn", f"{summary}; {effect} in place of the wheels'", names(copies.values()), fix)


def _find_ptxas(exam: Exam, jax_folder: str | None) -> str | None:
    """XLA's order: its data folder, which jax points at the wheel; then PATH; then the usual toolkit."""
    flag = re.search(r"--xla_gpu_cuda_data_dir=(\S+)", exam.environ.get("XLA_FLAGS", ""))
    preferred = [f"{root}/bin" for root in (jax_folder, flag and flag[1]) if root]
    folders = [*preferred, exam.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    return shutil.which("ptxas", path=":".join(folders))


def ptxas(exam: Exam) -> Finding:
    folder = _query_plugin(exam)[0]
    if not folder.ok:
        return _unanswered(folder)
    if not (found := _find_ptxas(exam, folder.value)):
        return _judge_absent(exam, "ptxas", "ptxas")
    wheel = _wheel_of(exam, "ptxas")
    fix = exam.installed.reinstall_command(*wheel) if wheel else stack_fix(exam)
    if "CUDA_ROOT" in exam.environ:
        fix = "unset CUDA_ROOT"
    version = exam.run(Mode.CPU, Step("cuda.ptxas_version", (found,)))[0]
    if not (version.ok or wheel or needs_all_of_cuda(exam)):
        return _judge_absent(exam, "a ptxas that runs", "ptxas")
    if not version.ok:
        return Finding("fail", f"{found} does not run: {shorten(version.error)}", names(wheel), fix)
    summary = f"XLA uses ptxas {version.value} at {found}"
    if wheel and found not in _wheel_files(exam):
        return Finding("warn", f"{summary}, not the one in {wheel[0]}", names(wheel), fix)
    if f"cuda{version.value.partition('.')[0]}" != exam.device:
        return Finding("warn", f"{summary}, which is not from CUDA {exam.device[-2:]}", fix=fix)
    return Finding("pass", summary)
