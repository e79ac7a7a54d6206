"""Checks that compiled programs give NumPy's values. The programs follow public reports of wrong ones."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from jax_doctor.blame import diagnose_probe
from jax_doctor.checks.backend import check_backend
from jax_doctor.children import Step
from jax_doctor.exam import Exam, Mode
from jax_doctor.findings import Finding, jax_with_extra, jaxlib_name, list_all, merge, names
from jax_doctor.plugins import checker_for

# The keys are functions in `probes.numerics`.
PROGRAMS = {
    "squared_lengths": "a sum of squares after a matrix product (jax-ml/jax#39103)",
    "product_plus_row": "a gradient that adds a row to a matrix product (openxla/xla#13054)",
    "sharded_running_sum": "a cumulative sum along a sharded axis (jax-ml/jax#21403)",
    "sharded_largest": "top_k along a sharded axis (jax-ml/jax#19271)",
    "constant_mask_count": "the sum of a constant mask (jax-ml/jax#35762)",
    "scaled_layer": "a scaled matrix product with a bias (jax-ml/jax#39336)",
    "euler_steps": "Euler steps in a scan (jax-ml/jax#40362)",
    "masked_norm": "a masked norm between two concatenations (jax-ml/jax#40588)",
    "ordered_pairs": "a comparison of pairs (openxla/xla#4803)",
    "row_rolled_in_place": "a row that is rolled in place (jax-ml/jax#10129)",
}
EXTRA = {
    "product_with_zeros": "a gradient through a constant matrix of zeros",
    "constant_gather": "arithmetic on a gather of constants (jax-ml/jax#33479)",
    "constant_nan": "exp of a product with a constant NaN (jax-ml/jax#29537)",
    "sharded_concatenation": "a concatenation of partly replicated arrays (jax-ml/jax#24576)",
    "dilated_pooling": "pooling with base dilation (openxla/xla#48714)",
    "sharded_slice_past_end": "a sharded slice that starts out of range (openxla/xla#49122)",
    "sharded_update_past_end": "a sharded update that starts out of range (openxla/xla#49118)",
}
"""Faults that cannot decide a verdict. The first shows only in some runs. Each of the others lasts through
five or more releases, and no release is free of them all."""


def numerics(exam: Exam) -> Finding:
    finding = _run_on_both(exam, PROGRAMS)
    if finding.status != "pass":
        return finding
    untried = f"not tried: {len(EXTRA)} more, of which every known release gets some wrong"
    return replace(finding, summary=f"{finding.summary}\n{untried} (--only numerics-extra)")


def numerics_extra(exam: Exam) -> Finding:
    return _run_on_both(exam, EXTRA)


def _run_on_both(exam: Exam, programs: Mapping[str, str]) -> Finding:
    on_cpu = _run_programs(exam, programs, Mode.CPU)
    if not (exam.accelerator.has_plugin or _has_unknown_plugin(exam)):
        return on_cpu
    if on_cpu.status == "fail":
        reason = "that is only a warning, as the CPU is not this stack's own device"
        on_cpu = replace(on_cpu, status="warn", summary=f"{on_cpu.summary}\n{reason}")
    on_device = _run_on_accelerator(exam, programs)
    # Whatever the status, the summary says what happened on both.
    return replace(merge([on_device, on_cpu]), summary=f"{on_cpu.summary}\n{on_device.summary}")


def _has_unknown_plugin(exam: Exam) -> bool:
    """Whether `--require-device` finds an accelerator of a kind that has no module here."""
    return exam.options.require_device and not exam.options.device and check_backend(exam).status == "pass"


def _run_on_accelerator(exam: Exam, programs: Mapping[str, str]) -> Finding:
    device = exam.accelerator
    if device.has_plugin and not device.usable:
        hidden = device.hidden_by and f"{device.hidden_by} hides it"
        reason = device.absence or hidden or "it may wait for the slice's other hosts"
        summary = f"not run on the accelerator: {reason}"
        return Finding("unverified" if exam.options.require_device else "pass", summary)
    # After falling back to the CPU, jax would only repeat the CPU's values.
    if (backend := check_backend(exam)).status != "pass":
        return replace(backend, summary=f"not run on the accelerator: {backend.summary}")
    return _run_programs(exam, programs, Mode.HOST)


def _run_programs(exam: Exam, programs: Mapping[str, str], mode: Mode) -> Finding:
    on_device = mode is Mode.HOST
    where = "on the accelerator" if on_device else "on the CPU"
    outcomes = exam.run(mode, *(Step("numerics.count_wrong", (name,)) for name in programs))
    findings = [Finding("pass", f"{len(programs)} programs give NumPy's values {where}")]
    for program, outcome in zip(programs.values(), outcomes):
        if outcome.ok:
            wrong, total = outcome.value
            if wrong:
                fault = f"gets {wrong} of {total} values wrong {where} in {program}"
                findings.append(_blame_compiler(exam, fault, on_device=on_device))
        elif on_device:
            findings.append(checker_for(exam).diagnose(f"to compute {program}", outcome))
        else:
            findings.append(diagnose_probe(exam, f"{program} {where}", outcome))
    return merge(findings[1:] or findings)


def _blame_compiler(exam: Exam, fault: str, *, on_device: bool) -> Finding:
    """The compiler is in jaxlib or the plugin, and only another jax brings another one."""
    plugin = exam.plugin if on_device else []
    jax = exam.installed.get("jax")
    fixes = [exam.installed.install_command(f"{jax_with_extra(exam)}!={jax.version}")] if jax else []
    if exam.environ.get("XLA_FLAGS"):
        fixes.append("or try without XLA_FLAGS, which these programs ran with")
    summary = f"{list_all(plugin[:1]) or jaxlib_name(exam)} {fault}"
    return Finding("fail", summary, (*names(plugin), "jaxlib"), "\n".join(fixes))
