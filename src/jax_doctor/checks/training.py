"""Checks that train the built-in model, and compare what should be equal."""

from __future__ import annotations

import math

from jax_doctor.blame import diagnose_probe, unsupported_jax
from jax_doctor.checks.backend import check_backend
from jax_doctor.checks.surroundings import hostname_resolves
from jax_doctor.children import Step, StepResult
from jax_doctor.exam import CPU_DEVICES, Exam, Mode, free_loopback_address
from jax_doctor.findings import Finding, list_all, merge, names, stack_fix
from jax_doctor.plugins import checker_for
from jax_doctor.requirements import release
from jax_doctor.targets import Target, target_for

# Relative. Summing in another order moves float32 results by about 1e-6.
_TOLERANCE = 1e-4
_DEVICE_TOLERANCE = 1e-2
_TRAIN_ON_MESH = Step("training.train", (CPU_DEVICES,))
_PROCESSES = 2


def _train_on_cpu(exam: Exam) -> list[StepResult]:
    """On one device, then on the mesh."""
    return exam.run(Mode.CPU, Step("training.train", (1,)), _TRAIN_ON_MESH)


def _wrong_numbers(exam: Exam, summary: str, *, on_device: bool = False) -> Finding:
    fix = f"unset XLA_FLAGS; {stack_fix(exam, again=True)}"
    return Finding("fail", summary, (names(exam.plugin) if on_device else ()) or ("jaxlib",), fix)


def _compare(exam: Exam, where: str, outcome: StepResult, *, on_device: bool = False) -> Finding:
    """Judges a run against the run on one CPU device."""
    reference = _train_on_cpu(exam)[0]
    for run in (reference, outcome):
        if not run.ok:
            return diagnose_probe(exam, "training" if run is reference else f"training {where}", run)
    losses, expected = outcome.value["losses"], reference.value["losses"]
    where = f"{where} (data x fsdp x tensor = {outcome.value['mesh']})"
    course = f"from {losses[0]:.3f} to {losses[-1]:.3f}"
    if not (all(map(math.isfinite, losses + expected)) and losses[-1] < losses[0]):
        return _wrong_numbers(exam, f"the loss does not fall {where}: it goes {course}", on_device=on_device)
    error = max(abs(found / wanted - 1) for found, wanted in zip(losses, expected))
    if error > (_DEVICE_TOLERANCE if on_device else _TOLERANCE):
        summary = f"the loss {where} differs from one CPU device's by {error:.1e}"
        return _wrong_numbers(exam, summary, on_device=on_device)
    return Finding("pass", f"the loss falls {course} {where}, within {error:.0e} of one CPU device")


def cpu_train_step(exam: Exam) -> Finding:
    return _compare(exam, f"on {CPU_DEVICES} CPU devices", _train_on_cpu(exam)[-1])


def sharded_train_step(exam: Exam) -> Finding:
    on_cpu = cpu_train_step(exam)
    if not exam.accelerator.has_plugin or on_cpu.status != "pass":
        return on_cpu
    if exam.accelerator.usable:
        return train_on_device(exam)
    target = target_for(exam.accelerator.platform)
    compiled = compile_for(exam, target)
    if isinstance(compiled, Finding):
        return merge([on_cpu, compiled])
    if not compiled.ok:
        return merge([on_cpu, diagnose_compiling(exam, target, compiled)])
    return Finding("pass", f"{on_cpu.summary}; the step compiles for {target.description}")


def compile_for(exam: Exam, target: Target, *step: str) -> StepResult | Finding:
    """The result of compiling, or why the target's compiler cannot be reached."""
    describe = Step("compiling.describe_target", (target.name,))
    if target.platform != "cpu":  # Every stack can compile for the CPU.
        if exam.accelerator.platform != target.platform or not exam.plugin:
            summary = f"compiling for {target.description} needs a {target.platform} plugin"
            return Finding("unverified", summary)
        if obstacle := checker_for(exam).find_obstacle():
            return obstacle
        # A plugin that may hang does so here, under its shorter time limit.
        may_hang = exam.accelerator.probe_seconds < exam.options.timeout
        if may_hang and not (described := exam.ask_plugin(describe)[0]).ok:
            return diagnose_compiling(exam, target, described)
    mode = Mode.CPU if target.platform == "cpu" else Mode.PLUGINS
    compiling = Step("compiling.compile_step", (target.name, *step))
    outcomes = exam.run(mode, describe, compiling, as_user=bool(step))
    return outcomes[1] if outcomes[0].ok else diagnose_compiling(exam, target, outcomes[0])


def diagnose_compiling(exam: Exam, target: Target, outcome: StepResult) -> Finding:
    if target.platform == "cpu":
        return diagnose_probe(exam, "compiling", outcome)
    doing = f"to compile for {target.description}"
    return unsupported_jax(exam, outcome) or checker_for(exam).diagnose_compiling(doing, outcome)


def train_on_device(exam: Exam) -> Finding:
    """Runs the step and a Cholesky factorisation on the default backend, against the CPU."""
    # After falling back to the CPU, jax would match the CPU perfectly.
    if (backend := check_backend(exam)).status != "pass":
        return backend
    trained, *factored = exam.run(Mode.HOST, _TRAIN_ON_MESH, Step("training.cholesky_error"))
    for outcome in (trained, *factored):
        if not outcome.ok:
            return checker_for(exam).diagnose("to run on the device", outcome)
    error = factored[0].value
    if not error <= _DEVICE_TOLERANCE:
        summary = f"a Cholesky factor on the device differs from the CPU's by {error:.1e}"
        return _wrong_numbers(exam, summary, on_device=True)
    cholesky = Finding("pass", f"a Cholesky factor is within {error:.0e} of the CPU's")
    return merge([_compare(exam, "on the device", trained, on_device=True), cholesky])


def gradient_accumulation(exam: Exam) -> Finding:
    outcome = exam.run(Mode.CPU, Step("training.accumulation_errors"))[0]
    if not outcome.ok:
        return diagnose_probe(exam, "accumulating gradients", outcome)
    subject = "gradients accumulated over rematerialised microbatches"
    for devices, error in outcome.value.items():
        if not error <= _TOLERANCE:
            summary = f"{subject} differ from the full batch's by {error:.1e} on {devices} devices"
            return _wrong_numbers(exam, summary)
    error = max(outcome.value.values())
    counts = list_all(outcome.value)
    return Finding("pass", f"{subject} are within {error:.0e} of the full batch's, on {counts} devices")


def multi_process(exam: Exam) -> Finding:
    if not hostname_resolves(exam):
        return Finding("unverified", "processes cannot find each other, as the hostname does not resolve")
    address = free_loopback_address()
    # In older jaxlibs, two devices of one process deadlock when they join a gloo group.
    jaxlib = exam.installed.get("jaxlib")
    shape = (1, 2, 1) if jaxlib and release(jaxlib.version) < (0, 4, 34) else (1, 4, 2)
    steps = [
        Step("training.train_as_process", (address, _PROCESSES, rank, shape)) for rank in range(_PROCESSES)
    ]
    outcomes = exam.run_together(steps, math.prod(shape) // _PROCESSES)
    # When one process raises, the other dies or times out; the first has the cause.
    outcomes.sort(key=lambda outcome: (outcome.ok, outcome.died))
    findings = [_compare(exam, f"in {_PROCESSES} processes", outcome) for outcome in outcomes]
    return next((finding for finding in findings if finding.status != "pass"), findings[0])
