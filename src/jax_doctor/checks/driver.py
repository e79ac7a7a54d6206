"""Checks of NVIDIA's driver, which belongs to the host: no package is to blame for its faults."""

from __future__ import annotations

from jax_doctor import known_errors
from jax_doctor.children import Step
from jax_doctor.exam import Exam, Setting
from jax_doctor.findings import Finding, brief


def cuda_driver(exam: Exam) -> Finding | None:
    if exam.platform != "cuda":
        return None
    steps = [Step("cuda.driver_version"), *([Step("cuda.start_driver")] if exam.on_device else [])]
    outcomes = exam.run(Setting.CPU, *steps)
    version, error = outcomes[0].value, outcomes[-1].error
    if not version and exam.absence:
        return Finding("unverified", "this host has no NVIDIA driver")
    if error.startswith("OSError"):
        fix = "add the driver's folder (/usr/local/nvidia/lib64 on GKE) to LD_LIBRARY_PATH"
        return Finding("fail", f"a GPU is attached, but its driver does not load: {brief(error)}", fix=fix)
    supports = "supports CUDA {}.{}".format(*version) if version else ""
    if version and version[0] < int(exam.device[-2:]):
        return known_errors.old_driver(exam, f"it {supports}, and the stack is {exam.device}")
    if error:
        return known_errors.driver_refusal(exam, error)
    return Finding("pass", f"the driver {supports}" + (", and starts" if exam.on_device else ""))


def fault(exam: Exam) -> Finding | None:
    """Why no CUDA program can use the attached GPU, if so."""
    finding = cuda_driver(exam) if exam.on_device else None
    return finding if finding and finding.status == "fail" else None
