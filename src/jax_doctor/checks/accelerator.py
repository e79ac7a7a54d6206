"""Checks that a program started here would get the accelerator."""

from __future__ import annotations

from dataclasses import replace

from jax_doctor.accelerators import attached_device
from jax_doctor.checks.backend import JAX_IS_BROKEN, check_backend
from jax_doctor.checks.training import train_on_device
from jax_doctor.exam import Exam
from jax_doctor.findings import Finding, merge
from jax_doctor.plugins import checker_for


def accelerator(exam: Exam) -> Finding | None:
    required = exam.options.require_device
    finding = _check_accelerator_stack(exam) if exam.accelerator.has_plugin else _check_cpu_stack(exam)
    if finding is None:
        return None
    if required and finding.status != "pass":
        return replace(finding, status="fail")
    if required and not exam.options.quick:
        return merge([finding, train_on_device(exam)])
    return replace(finding, status="warn") if finding.status == "fail" else finding


def _check_cpu_stack(exam: Exam) -> Finding | None:
    """A stack declared `cpu` needs no accelerator. An undeclared one may have an unknown plugin."""
    attached = attached_device()
    if not exam.options.require_device and (exam.options.device or not attached):
        return None
    if not exam.run_bare_jax().ok:
        return JAX_IS_BROKEN
    finding = check_backend(exam)
    if finding.status == "pass" or exam.options.device:
        return finding
    extra = attached or "cuda12"
    fix = exam.installed.install_command(f"jax[{extra}]=={exam.installed.by_name['jax'].version}")
    return Finding("fail", "jax runs on the CPU, as no plugin for an accelerator is installed", ("jax",), fix)


def _check_accelerator_stack(exam: Exam) -> Finding:
    device, checker = exam.accelerator, checker_for(exam)
    if device.absence:
        summary = f"this {exam.device} stack would run on the CPU: {device.absence}"
        fix = checker.how_to_attach if exam.options.require_device else ""
        return Finding("unverified", summary, fix=fix)
    if variable := device.hidden_by:
        summary = f"{variable}={exam.environ[variable]} keeps jax off the accelerator"
        return Finding("fail", summary, fix=f"unset {variable}")
    if not device.waits_for_other_hosts:
        return check_backend(exam)
    summary = "the device is attached and may be opened; no client was made, as it waits for other hosts"
    findings = [Finding("pass", summary), checker.find_host_fault(), checker.check_loading()]
    return merge(list(filter(None, findings)))
