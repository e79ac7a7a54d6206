"""Checks that train the built-in model, and compare what should be equal."""

from __future__ import annotations

import math
import re

from jax_doctor import known_errors
from jax_doctor.blame import diagnose
from jax_doctor.checks.backend import LEFT_ALONE, default_backend, libtpu_loads, plugin_trouble
from jax_doctor.checks.surroundings import hostname_resolves
from jax_doctor.children import Step, StepResult
from jax_doctor.exam import CPU_DEVICES, Exam, Setting, free_loopback_address
from jax_doctor.findings import Finding, brief, listed, merged, names, stack_fix
from jax_doctor.requirements import release
from jax_doctor.targets import Target, target_for

# Relative. Summing in another order moves float32 results by about 1e-6.
_TOLERANCE = 1e-4
_DEVICE_TOLERANCE = 1e-2
_TRAIN_ON_MESH = Step("training.train", (CPU_DEVICES,))
_PROCESSES = 2
# How jax 0.4 says that it cannot compile for a GPU without one.
_NEEDS_A_GPU = re.compile(r"No visible GPU devices|Unknown backend: 'gpu'|^NotImplementedError")


def _cpu_runs(exam: Exam) -> list[StepResult]:
    """On one device, then on the mesh."""
    return exam.run(Setting.CPU, Step("training.train", (1,)), _TRAIN_ON_MESH)


def _wrong_numbers(exam: Exam, summary: str, *, on_device: bool = False) -> Finding:
    fix = f"unset XLA_FLAGS; {stack_fix(exam)} --force-reinstall"
    return Finding("fail", summary, (names(exam.plugin) if on_device else ()) or ("jaxlib",), fix)


def _compare(exam: Exam, where: str, outcome: StepResult, *, on_device: bool = False) -> Finding:
    """Judges a run against the run on one CPU device."""
    reference = _cpu_runs(exam)[0]
    for run in (reference, outcome):
        if not run.ok:
            return diagnose(exam, "training" if run is reference else f"training {where}", run)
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
    return _compare(exam, f"on {CPU_DEVICES} CPU devices", _cpu_runs(exam)[-1])


def sharded_train_step(exam: Exam) -> Finding:
    on_cpu = cpu_train_step(exam)
    if exam.platform == "cpu" or on_cpu.status != "pass":
        return on_cpu
    if exam.on_device:
        return on_device(exam)
    target = target_for(exam.platform)
    compiled = compile_for(exam, target)
    if isinstance(compiled, Finding):
        return merged([on_cpu, compiled])
    if not compiled.ok:
        return merged([on_cpu, compile_trouble(exam, target, compiled)])
    return Finding("pass", f"{on_cpu.summary}; the step compiles for {target.description}")


def compile_for(exam: Exam, target: Target, *step: str) -> StepResult | Finding:
    """The outcome of compiling, or why the target's compiler cannot be reached."""
    setting = Setting.CPU if target.platform == "cpu" else Setting.PLUGINS
    describe = Step("compiling.describe_target", (target.name,))
    if target.platform != "cpu" and not (target.platform == exam.platform and exam.plugin):
        return Finding("unverified", f"compiling for {target.description} needs a {target.platform} plugin")
    if target.platform == "tpu":
        if exam.tpu_left_alone:
            return LEFT_ALONE
        if (loads := libtpu_loads(exam)).status != "pass":
            return loads
        # A libtpu that hangs does so here, and gets only the short time limit.
        if not (described := exam.ask_plugin(describe)[0]).ok:
            return compile_trouble(exam, target, described)
    outcomes = exam.run(
        setting, describe, Step("compiling.compile_step", (target.name, *step)), as_user=bool(step)
    )
    return outcomes[1] if outcomes[0].ok else compile_trouble(exam, target, outcomes[0])


def compile_trouble(exam: Exam, target: Target, outcome: StepResult) -> Finding:
    doing = f"to compile for {target.description}"
    if target.platform == "cpu":
        return diagnose(exam, "compiling", outcome)
    if target.platform == "cuda" and not known_errors.recognise(
        exam, outcome.error, known_errors.PLUGIN_MISMATCHES
    ):
        if _NEEDS_A_GPU.search(outcome.error):
            return Finding("unverified", f"this jax needs a GPU {doing}")
        if not (exam.cuda_must_be_complete or any("nvcc" in name for name in names(exam.installed.nvidia))):
            return Finding(
                "unverified", f"without CUDA's wheels, the plugin fails {doing}: {brief(outcome.error)}"
            )
    return plugin_trouble(exam, doing, outcome)


def on_device(exam: Exam) -> Finding:
    """Runs the step and a Cholesky factorisation on the default backend, against the CPU."""
    # After falling back to the CPU, jax would match the CPU perfectly.
    if (backend := default_backend(exam)).status != "pass":
        return backend
    trained, *factored = exam.run(Setting.HOST, _TRAIN_ON_MESH, Step("training.cholesky_error"))
    for outcome in (trained, *factored):
        if not outcome.ok:
            return plugin_trouble(exam, "to run on the device", outcome)
    error = factored[0].value
    if not error <= _DEVICE_TOLERANCE:
        summary = f"a Cholesky factor on the device differs from the CPU's by {error:.1e}"
        return _wrong_numbers(exam, summary, on_device=True)
    cholesky = Finding("pass", f"a Cholesky factor is within {error:.0e} of the CPU's")
    return merged([_compare(exam, "on the device", trained, on_device=True), cholesky])


def gradient_accumulation(exam: Exam) -> Finding:
    outcome = exam.run(Setting.CPU, Step("training.accumulation_errors"))[0]
    if not outcome.ok:
        return diagnose(exam, "accumulating gradients", outcome)
    subject = "gradients accumulated over rematerialised microbatches"
    for devices, error in outcome.value.items():
        if not error <= _TOLERANCE:
            return _wrong_numbers(
                exam, f"{subject} differ from the full batch's by {error:.1e} on {devices} devices"
            )
    error = max(outcome.value.values())
    return Finding(
        "pass", f"{subject} are within {error:.0e} of the full batch's, on {listed(outcome.value)} devices"
    )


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
    # When one process raises, the other dies or times out; the first has the cause.
    outcomes = sorted(
        exam.run_together(steps, math.prod(shape) // _PROCESSES),
        key=lambda outcome: (outcome.ok, outcome.died),
    )
    findings = [_compare(exam, f"in {_PROCESSES} processes", outcome) for outcome in outcomes]
    return next((finding for finding in findings if finding.status != "pass"), findings[0])
