"""Checks that a program started here would get the accelerator."""

from __future__ import annotations

from dataclasses import replace

from jax_doctor import accelerators
from jax_doctor.checks.backend import JAX_IS_BROKEN, default_backend
from jax_doctor.checks.training import on_device
from jax_doctor.exam import Exam
from jax_doctor.findings import Finding, merged


def accelerator(exam: Exam) -> Finding | None:
    required = exam.options.require_device
    finding = _accelerator_stack(exam) if exam.accelerator.has_plugin else _cpu_stack(exam)
    if finding is None:
        return None
    if required and finding.status != "pass":
        return replace(finding, status="fail")
    if required and not exam.options.quick:
        return merged([finding, on_device(exam)])
    return replace(finding, status="warn") if finding.status == "fail" else finding


def _cpu_stack(exam: Exam) -> Finding | None:
    """A stack declared `cpu` needs no accelerator. An undeclared one may have an unknown plugin."""
    attached = accelerators.attached(exam)
    if not exam.options.require_device and (exam.options.device or not attached):
        return None
    if not exam.bare_jax().ok:
        return JAX_IS_BROKEN
    finding = default_backend(exam)
    if finding.status == "pass" or exam.options.device:
        return finding
    extra = attached[0] if attached else "cuda12"
    fix = exam.installed.install_command(f"jax[{extra}]=={exam.installed.by_name['jax'].version}")
    return Finding("fail", "jax runs on the CPU, as no plugin for an accelerator is installed", ("jax",), fix)


def _accelerator_stack(exam: Exam) -> Finding:
    device = exam.accelerator
    if device.absence:
        summary = f"this {exam.device} stack would run on the CPU: {device.absence}"
        return Finding("unverified", summary, fix=device.how_to_attach if exam.options.require_device else "")
    if variable := device.hidden_by:
        summary = f"{variable}={exam.environ[variable]} keeps jax off the accelerator"
        return Finding("fail", summary, fix=f"unset {variable}")
    if not device.waits_for_other_hosts:
        return default_backend(exam)
    summary = "the device is attached and may be opened; no client was made, as it waits for other hosts"
    return merged([Finding("pass", summary), *filter(None, [device.host_fault(), device.loads()])])
