"""Checks of what a CUDA plugin needs around it: NVIDIA's libraries and ptxas."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from jax_doctor.accelerators.cuda import must_be_complete
from jax_doctor.children import Step, StepResult
from jax_doctor.exam import Exam, Setting
from jax_doctor.findings import Finding, brief, listed, merged, names, stack_fix
from jax_doctor.packages import Package
from jax_doctor.requirements import Requirement

# For each library: its file's stem, and the units of major and minor in the number that it reports.
_LIBRARIES = {
    "cuda_runtime": ("libcudart", 1000, 10),
    "cublas": ("libcublas", 10000, 100),
    "cudnn": ("libcudnn", 10000, 100),
    "cufft": ("libcufft", 1000, 100),
    "cusolver": ("libcusolver", 1000, 100),
    "cusparse": ("libcusparse", 1000, 100),
}


def _survey(exam: Exam) -> list[StepResult]:
    """jax's CUDA folder, plugin discovery, each library's version, and what is then mapped."""
    steps = [Step("jax_internals.cuda_folder"), Step("jax_internals.discover_plugins")]
    steps += [Step("cuda.library_version", (exam.device, name)) for name in _LIBRARIES]
    steps.append(Step("cuda.mapped_libraries"))
    outcomes = exam.run(Setting.PLUGINS, *steps)
    # Old plugins crash when asked about a library that is absent, so go on to the next.
    return exam.run_each(Setting.PLUGINS, steps) if outcomes[2:] and outcomes[-1].died else outcomes


def _no_answer(outcome: StepResult) -> Finding:
    return Finding("unverified", f"the plugin cannot be queried: {brief(outcome.error)}")


def _wheels(exam: Exam) -> list[Package]:
    """The installed wheels among those that the plugin, or an older jax, lists for this CUDA."""
    return exam.installed.present(*(need.name for need in _wheel_requirements(exam)))


def _wheel_requirements(exam: Exam) -> list[Requirement]:
    needs = [need for package in exam.plugin for need in package.needs("with-cuda")]
    needs += [need for jax in exam.installed.present("jax") for need in jax.needs(exam.device)]
    return [need for need in needs if need.name.startswith("nvidia-")]


def _wheel_files(exam: Exam) -> dict[str, Package]:
    return {str(package.root / path): package for package in _wheels(exam) for path in package.paths}


def _wheel_of(exam: Exam, stem: str) -> list[Package]:
    return [
        package for path, package in _wheel_files(exam).items() if Path(path).name.partition(".")[0] == stem
    ][:1]


def _absent(exam: Exam, what: str, stem: str) -> Finding:
    if wheel := _wheel_of(exam, stem):
        summary = f"{what} is in {wheel[0]}, but cannot be used"
        return Finding("fail", summary, names(wheel), exam.installed.reinstall_command(*wheel))
    if not must_be_complete(exam):
        return Finding("unverified", f"not found here, but the machine with the GPU may have it: {what}")
    missing = tuple(need.name for need in _wheel_requirements(exam) if not exam.installed.get(need.name))
    return Finding("fail", f"not found: {what}", tuple(dict.fromkeys(missing)), stack_fix(exam))


def cuda_libraries(exam: Exam) -> Finding:
    findings = [*_below_floor(exam)]
    survey = _survey(exam)
    findings += _shadows(exam, survey[-1].value or [])
    if not survey[-1].ok:
        return merged([*findings, _no_answer(survey[-1])])
    versions = {name: outcome.value or [None, None] for name, outcome in zip(_LIBRARIES, survey[2:])}
    unloadable = [_LIBRARIES[name][0] for name, (loaded, _) in versions.items() if not loaded]
    if unloadable and not any(_wheel_of(exam, stem) for stem in unloadable):
        findings.append(_absent(exam, listed(unloadable), ""))
    else:
        findings += [_absent(exam, stem, stem) for stem in unloadable]
    findings += filter(None, (_outdated(exam, name, *pair) for name, pair in versions.items() if pair[0]))
    if findings:
        return merged(findings)
    found = listed(
        f"{_LIBRARIES[name][0]} {_dotted(_split(name, loaded))}" for name, (loaded, _) in versions.items()
    )
    return Finding("pass", f"{found} load, and none is older than the plugin was built for")


def _below_floor(exam: Exam) -> Iterator[Finding]:
    """`pip check` ignores these requirements, as they belong to an extra."""
    for need in _wheel_requirements(exam):
        if (wheel := exam.installed.get(need.name)) and not need.allows(wheel.version):
            summary = f"{wheel} is installed, but the plugin needs {need}"
            yield Finding("fail", summary, (wheel.name,), exam.installed.install_command(str(need)))


def _split(name: str, number: int) -> tuple[int, int]:
    _, major, minor = _LIBRARIES[name]
    if name == "cudnn" and number < major:  # cuDNN 8 counted in thousands.
        major = 1000
    return number // major, number % major // minor


def _dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


def _outdated(exam: Exam, name: str, loaded_number: int, built_number: int) -> Finding | None:
    loaded, built = _split(name, loaded_number), _split(name, built_number)
    if loaded >= built:
        return None
    stem = _LIBRARIES[name][0]
    wheel = _wheel_of(exam, stem)
    # Within a major version NVIDIA keeps older libraries usable, but XLA refuses an older cuDNN.
    return Finding(
        "fail" if name == "cudnn" or loaded[0] < built[0] else "warn",
        f"{stem} {_dotted(loaded)} is loaded, but the plugin was built for {_dotted(built)}",
        names(wheel),
        exam.installed.install_command("--upgrade", *names(wheel)) if wheel else stack_fix(exam),
    )


def _shadows(exam: Exam, mapped: list[str]) -> Iterator[Finding]:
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
            effect = f"{listed(used)} from there is loaded" if used else "they may be loaded"
            summary = f"LD_LIBRARY_PATH has {folder}, with its own {listed(copy.name for copy in copies)}"
            fix = f"remove {folder} from LD_LIBRARY_PATH"
            yield Finding("warn", f"{summary}; {effect} in place of the wheels'", names(copies.values()), fix)


def ptxas(exam: Exam) -> Finding:
    folder = _survey(exam)[0]
    if not folder.ok:
        return _no_answer(folder)
    # XLA's order: its data folder, which jax points at the wheel; then PATH; then the usual toolkit.
    flag = re.search(r"--xla_gpu_cuda_data_dir=(\S+)", exam.environ.get("XLA_FLAGS", ""))
    preferred = [f"{root}/bin" for root in (folder.value, flag and flag[1]) if root]
    found = shutil.which(
        "ptxas", path=":".join([*preferred, exam.environ.get("PATH", ""), "/usr/local/cuda/bin"])
    )
    if not found:
        return _absent(exam, "ptxas", "ptxas")
    wheel = _wheel_of(exam, "ptxas")
    shadowed = bool(wheel) and found not in _wheel_files(exam)
    fix = "unset CUDA_ROOT" if "CUDA_ROOT" in exam.environ else stack_fix(exam)
    if wheel and "CUDA_ROOT" not in exam.environ:
        fix = exam.installed.reinstall_command(*wheel)
    version = exam.run(Setting.CPU, Step("cuda.ptxas_version", (found,)))[0]
    if not (version.ok or wheel or must_be_complete(exam)):
        return _absent(exam, "a ptxas that runs", "ptxas")
    if not version.ok:
        return Finding("fail", f"{found} does not run: {brief(version.error)}", names(wheel), fix)
    summary = f"XLA uses ptxas {version.value} at {found}"
    if shadowed:
        return Finding("warn", f"{summary}, not the one in {wheel[0]}", names(wheel), fix)
    if f"cuda{version.value.partition('.')[0]}" != exam.device:
        return Finding("warn", f"{summary}, which is not from CUDA {exam.device[-2:]}", fix=fix)
    return Finding("pass", summary)
