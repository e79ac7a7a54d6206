"""Checks that jax starts, and that its plugin loads and accepts what jaxlib sends."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from jax_doctor import known_errors
from jax_doctor.blame import NUMPY_ABI, blame, diagnose, misfit
from jax_doctor.children import Step, StepResult
from jax_doctor.exam import CPU_DEVICES, IMPORT_JAX, Exam, Setting, free_loopback_address
from jax_doctor.findings import Finding, brief, jaxlib_name, listed, merged, names, plugin_fault, stack_fix
from jax_doctor.probes.backend import MADE_UP_OPTION
from jax_doctor.requirements import release

JAX_IS_BROKEN = Finding("unverified", "jax itself does not work here; see backend-init")
DEFAULT_BACKEND = Step("backend.default_backend")
_COMPILED_AGAINST_NUMPY = {"ml-dtypes": "ml_dtypes", "scipy": "scipy.linalg"}


def backend_init(exam: Exam) -> Finding:
    outcomes = exam.start_jax()
    if not outcomes[-1].ok:
        return _failed_start(exam, outcomes[-1])
    imported, loaded, computed = outcomes
    if computed.value != CPU_DEVICES:
        summary = f"{CPU_DEVICES} CPU devices were asked for, and {computed.value} came up"
        return Finding("fail", summary, ("jaxlib",), stack_fix(exam))
    findings = [Finding("pass", f"{CPU_DEVICES} CPU devices come up")]
    findings += filter(
        None,
        (known_errors.recognise(exam, text, known_errors.PLUGIN_MISMATCHES) for text in imported.value[:1]),
    )
    findings += [_logged_error(exam, error) for error in loaded.value["errors"]]
    findings += _refused_settings(exam)
    if len(findings) == 1 and (loads := exam.accelerator.loads()):
        findings.append(loads)
    if exam.accelerator.usable and merged(findings).status == "pass":
        findings.append(default_backend(exam))
    return merged(findings)


def _refused_settings(exam: Exam) -> Iterator[Finding]:
    """The probes run without most JAX_ variables, but one with a wrong value stops `import jax`."""
    if exam.program_settings and not (imported := exam.run(Setting.CPU, IMPORT_JAX, as_user=True)[0]).ok:
        settings = listed(exam.program_settings)
        summary = f"jax imports only without the settings of {settings}: {brief(imported.error)}"
        yield Finding("fail", summary, fix="correct or unset the variable that the error names")


def _failed_start(exam: Exam, outcome: StepResult) -> Finding:
    if not exam.installed.get("jax"):
        return Finding("fail", f"importing jax fails: {brief(outcome.error)}", ("jax",), stack_fix(exam))
    bare = exam.bare_jax()
    if not bare.ok:
        return diagnose(exam, "starting jax", bare)
    if exam.plugin:
        return exam.accelerator.trouble("when jax starts, even on the CPU,", outcome)
    return misfit(exam, outcome) or _other_plugin(exam, outcome.error)


def _other_plugin(exam: Exam, error: str) -> Finding:
    plugins = names(exam.installed.plugins)
    fix = exam.installed.uninstall_command(*plugins) if plugins else "remove that plugin"
    return Finding("fail", f"a plugin keeps jax from starting cleanly: {brief(error)}", plugins, fix)


def _logged_error(exam: Exam, error: str) -> Finding:
    if known := known_errors.recognise(
        exam, error, (*known_errors.PLUGIN_MISMATCHES, known_errors.TWO_PLUGINS)
    ):
        return known
    if exam.plugin and exam.accelerator.platform in error:
        return plugin_fault(
            exam, f"does not initialise with {jaxlib_name(exam)}, which jax only logs: {brief(error)}"
        )
    return _other_plugin(exam, error)


def default_backend(exam: Exam) -> Finding:
    """Whether a program started here gets an accelerator."""
    if fault := exam.accelerator.host_fault():
        return fault
    outcome = exam.run(Setting.HOST, DEFAULT_BACKEND)[0]
    if not outcome.ok:
        return exam.accelerator.trouble("to start on the accelerator", outcome)
    found = outcome.value
    if found["platform"] == "cpu" and exam.options.device != "cpu":
        fallback = Finding("fail", "jax has fallen back to the CPU", names(exam.plugin), stack_fix(exam))
        cause = known_errors.recognise(exam, outcome.log)
        return replace(cause, summary=f"{fallback.summary}; {cause.summary}") if cause else fallback
    memory = f" with {found['memory'] / 2**30:.1f} GiB each" if found["memory"] else ""
    return Finding(
        "pass", f"the default backend is {found['platform']}: {found['count']} x {found['kind']}{memory}"
    )


def pjrt_options(exam: Exam) -> Finding | None:
    accelerator = exam.accelerator
    if not accelerator.has_plugin:
        return None
    if not (library := accelerator.library()):
        return Finding("unverified", f"no {exam.device} plugin is installed; see versions")
    if obstacle := accelerator.obstacle():
        return obstacle
    findings = list(_offers(exam, library))
    if any(finding.status == "fail" for finding in findings) and not exam.bare_jax().ok:
        return JAX_IS_BROKEN
    if accelerator.can_be_hidden and accelerator.usable and merged(findings).status == "pass":
        findings.append(default_backend(exam))  # The offers were made with the GPU hidden.
    return merged(findings)


def _opens_device(exam: Exam) -> bool:
    return not (exam.accelerator.can_be_hidden or exam.accelerator.absence)


def _offers(exam: Exam, library: str) -> Iterator[Finding]:
    platform = exam.accelerator.platform
    steps = {
        "jax's options": Step("backend.offer_options", (platform,)),
        "a made-up option": Step("backend.offer_made_up_option", (platform,)),
        "the options of a distributed job": Step(
            "backend.offer_distributed_options", (platform, free_loopback_address())
        ),
    }
    if _opens_device(exam):  # A second client would compete with the first for the device.
        steps = dict(list(steps.items())[:1])
    # One process gives both versions and replies, so that a large plugin is loaded once.
    ranges = [Step("jax_internals.stablehlo_range"), Step("pjrt.stablehlo_range", (library,))]
    outcomes = exam.ask_plugin(*steps.values(), *ranges)
    replies = [_judge_reply(exam, offer, outcome) for offer, outcome in zip(steps, outcomes)]
    if problems := [reply for reply in replies if reply]:
        yield problems[0] if problems[0].status == "fail" else merged(problems)
    elif not _opens_device(exam):
        accepted = (
            f"accepts what {jaxlib_name(exam)} sends, alone and distributed, and rejects a made-up option"
        )
        yield Finding("pass", f"{listed(exam.plugin[:1]) or 'libtpu'} {accepted}")
    else:
        yield Finding("pass", f"the plugin accepts what {jaxlib_name(exam)} sends")
    if len(outcomes) > len(steps):
        yield from _stablehlo(exam, outcomes[len(steps) :])


def _judge_reply(exam: Exam, offer: str, outcome: StepResult) -> Finding | None:
    """Nothing if the reply is the right one."""
    if not outcome.ok:
        return exam.accelerator.trouble(f"when offered {offer}", outcome)
    reply = outcome.value
    if offer == "a made-up option":
        if MADE_UP_OPTION in reply:
            return None
        return Finding(
            "unverified",
            f"the plugin does not reject {offer}, so it may not check options at all: {brief(reply)}",
        )
    no_device = any(text in reply.lower() for text in exam.accelerator.no_device_replies)
    if not reply or (no_device and not _opens_device(exam)):
        return None
    return exam.accelerator.trouble(f"when offered {offer}", StepResult(error=reply))


def _stablehlo(exam: Exam, outcomes: list[StepResult]) -> Iterator[Finding]:
    if not all(outcome.value for outcome in outcomes):
        if exam.accelerator.must_give_stablehlo_range:
            yield Finding("unverified", "the plugin does not say which StableHLO versions it reads")
        return
    writes, reads = (outcome.value for outcome in outcomes)
    ranges = f"reads StableHLO {' to '.join(reads)}, and {jaxlib_name(exam)} writes {' to '.join(writes)}"
    if release(reads[0]) > release(writes[1]) or release(writes[0]) > release(reads[1]):
        yield plugin_fault(exam, ranges)
    else:
        yield Finding("pass", f"it {ranges}")


def numpy_abi(exam: Exam) -> Finding:
    """jax imports SciPy only when a function needs it, so a start that works proves nothing about it."""
    packages = exam.installed.present(*_COMPILED_AGAINST_NUMPY)
    modules = [_COMPILED_AGAINST_NUMPY[package.name] for package in packages]
    outcomes = exam.run_each(Setting.CPU, [Step("imports.load", (module,)) for module in modules])
    findings = []
    for package, module, outcome in zip(packages, modules, outcomes):
        if not outcome.ok:
            findings.append(blame(exam, f"`import {module}`", outcome, package))
    imported = exam.start_jax()[0]
    if not imported.ok and NUMPY_ABI.search(imported.error + imported.log):
        findings.append(blame(exam, "`import jax`", imported))
    if findings:
        return findings[0]
    if not imported.ok:
        return JAX_IS_BROKEN
    loaded = listed([*packages, jaxlib_name(exam)])
    return Finding("pass", f"{loaded} load with {exam.installed.describe('numpy')}")
