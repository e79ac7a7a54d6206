"""Checks that a program started here would get the accelerator."""

from __future__ import annotations

from dataclasses import replace

from jax_doctor import hardware
from jax_doctor.checks.backend import JAX_IS_BROKEN, default_backend, libtpu_loads
from jax_doctor.checks.training import on_device
from jax_doctor.exam import Exam
from jax_doctor.findings import Finding, merged

_ATTACH = {
    "cuda": "request nvidia.com/gpu for the pod, or use docker run --gpus all",
    "tpu": "request google.com/tpu for the pod, or use docker run --privileged on a TPU VM",
}


def accelerator(exam: Exam) -> Finding | None:
    required = exam.options.require_device
    finding = _cpu_stack(exam) if exam.platform == "cpu" else _accelerator_stack(exam)
    if finding is None:
        return None
    if required and finding.status != "pass":
        return replace(finding, status="fail")
    if required and not exam.options.quick:
        return merged([finding, on_device(exam)])
    return replace(finding, status="warn") if finding.status == "fail" else finding


def _cpu_stack(exam: Exam) -> Finding | None:
    """A stack that is declared `cpu` has its device. Any other may have a plugin that is unknown here."""
    attached = [platform for platform in _ATTACH if not hardware.absence(platform)]
    if not exam.options.require_device and (exam.options.device or not attached):
        return None
    if not exam.bare_jax().ok:
        return JAX_IS_BROKEN
    finding = default_backend(exam)
    if finding.status == "pass" or exam.options.device:
        return finding
    extra = "tpu" if "tpu" in attached else "cuda12"
    fix = exam.installed.install_command(f"jax[{extra}]=={exam.installed.by_name['jax'].version}")
    return Finding("fail", "jax runs on the CPU, as no plugin for an accelerator is installed", ("jax",), fix)


def _accelerator_stack(exam: Exam) -> Finding:
    if exam.absence:
        summary = f"this {exam.device} stack would run on the CPU: {exam.absence}"
        return Finding(
            "unverified", summary, fix=_ATTACH[exam.platform] if exam.options.require_device else ""
        )
    if variable := hardware.hiding_variable(exam.platform, exam.environ):
        summary = f"{variable}={exam.environ[variable]} keeps jax off the accelerator"
        return Finding("fail", summary, fix=f"unset {variable}")
    if not exam.tpu_left_alone:
        return default_backend(exam)
    attached = Finding(
        "pass", "a TPU is attached and may be opened; no client was made, as it waits for other hosts"
    )
    return merged([attached, libtpu_loads(exam)])
