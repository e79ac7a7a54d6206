"""Checks that jax starts, and that its plugin loads and accepts what jaxlib sends."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from jax_doctor.blame import NUMPY_ABI, blame, diagnose, unsupported_jax
from jax_doctor.children import Step, StepResult
from jax_doctor.exam import CPU_DEVICES, IMPORT_JAX, Exam, Mode, free_loopback_address
from jax_doctor.findings import Finding, jaxlib_name, list_all, merge, names, plugin_fault, shorten, stack_fix
from jax_doctor.known_errors import PLUGIN_MISMATCHES, TWO_PLUGINS, recognise
from jax_doctor.plugins import checker_for
from jax_doctor.probes.backend import MADE_UP_OPTION
from jax_doctor.requirements import release

JAX_IS_BROKEN = Finding("unverified", "jax itself does not work here; see backend-init")
_COMPILED_AGAINST_NUMPY = {"ml-dtypes": "ml_dtypes", "scipy": "scipy.linalg"}


def backend_init(exam: Exam) -> Finding:
    outcomes = exam.start_jax()
    if not outcomes[-1].ok:
        return _diagnose_start(exam, outcomes[-1])
    imported, loaded, computed = outcomes
    if computed.value != CPU_DEVICES:
        summary = f"{CPU_DEVICES} CPU devices were asked for, and {computed.value} came up"
        return Finding("fail", summary, ("jaxlib",), stack_fix(exam))
    findings = [Finding("pass", f"{CPU_DEVICES} CPU devices come up")]
    findings += filter(None, (recognise(exam, text, PLUGIN_MISMATCHES) for text in imported.value[:1]))
    findings += [_diagnose_logged_error(exam, error) for error in loaded.value["errors"]]
    findings += _check_settings(exam)
    if len(findings) == 1 and (loading := checker_for(exam).check_loading()):
        findings.append(loading)
    if exam.accelerator.usable and merge(findings).status == "pass":
        findings.append(check_backend(exam))
    return merge(findings)


def _check_settings(exam: Exam) -> Iterator[Finding]:
    """The probes run without most JAX_ variables, but one with a wrong value stops `import jax`."""
    if exam.program_settings and not (imported := exam.run(Mode.CPU, IMPORT_JAX, as_user=True)[0]).ok:
        settings = list_all(exam.program_settings)
        summary = f"jax imports only without the settings of {settings}: {shorten(imported.error)}"
        yield Finding("fail", summary, fix="correct or unset the variable that the error names")


def _diagnose_start(exam: Exam, outcome: StepResult) -> Finding:
    if not exam.installed.get("jax"):
        return Finding("fail", f"importing jax fails: {shorten(outcome.error)}", ("jax",), stack_fix(exam))
    bare = exam.run_bare_jax()
    if not bare.ok:
        return diagnose(exam, "starting jax", bare)
    if exam.plugin:
        return checker_for(exam).diagnose("when jax starts, even on the CPU,", outcome)
    return unsupported_jax(exam, outcome) or _blame_other_plugin(exam, outcome.error)


def _blame_other_plugin(exam: Exam, error: str) -> Finding:
    plugins = names(exam.installed.plugins)
    fix = exam.installed.uninstall_command(*plugins) if plugins else "remove that plugin"
    return Finding("fail", f"a plugin keeps jax from starting cleanly: {shorten(error)}", plugins, fix)


def _diagnose_logged_error(exam: Exam, error: str) -> Finding:
    if known := recognise(exam, error, (*PLUGIN_MISMATCHES, TWO_PLUGINS)):
        return known
    if exam.plugin and exam.accelerator.platform in error:
        cause = f"does not initialise with {jaxlib_name(exam)}, which jax only logs: {shorten(error)}"
        return plugin_fault(exam, cause)
    return _blame_other_plugin(exam, error)


def check_backend(exam: Exam) -> Finding:
    """Whether a program started here gets an accelerator."""
    if fault := checker_for(exam).find_host_fault():
        return fault
    outcome = exam.run(Mode.HOST, Step("backend.default_backend"))[0]
    if not outcome.ok:
        return checker_for(exam).diagnose("to start on the accelerator", outcome)
    found = outcome.value
    if found["platform"] == "cpu" and exam.options.device != "cpu":
        fallback = Finding("fail", "jax has fallen back to the CPU", names(exam.plugin), stack_fix(exam))
        cause = recognise(exam, outcome.log)
        return replace(cause, summary=f"{fallback.summary}; {cause.summary}") if cause else fallback
    memory = f" with {found['memory'] / 2**30:.1f} GiB each" if found["memory"] else ""
    devices = f"{found['count']} x {found['kind']}{memory}"
    return Finding("pass", f"the default backend is {found['platform']}: {devices}")


def pjrt_options(exam: Exam) -> Finding | None:
    accelerator = exam.accelerator
    if not accelerator.has_plugin:
        return None
    if not (library := accelerator.library()):
        return Finding("unverified", f"no {exam.device} plugin is installed; see versions")
    if obstacle := checker_for(exam).find_obstacle():
        return obstacle
    findings = list(_offer_options(exam, library))
    if any(finding.status == "fail" for finding in findings) and not exam.run_bare_jax().ok:
        return JAX_IS_BROKEN
    if accelerator.can_be_hidden and accelerator.usable and merge(findings).status == "pass":
        findings.append(check_backend(exam))  # The offers were made with the GPU hidden.
    return merge(findings)


def _opens_device(exam: Exam) -> bool:
    return not (exam.accelerator.can_be_hidden or exam.accelerator.absence)


def _offer_options(exam: Exam, library: str) -> Iterator[Finding]:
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
        yield problems[0] if problems[0].status == "fail" else merge(problems)
    elif not _opens_device(exam):
        accepts = f"{list_all(exam.plugin[:1]) or 'libtpu'} accepts what {jaxlib_name(exam)} sends"
        yield Finding("pass", f"{accepts}, alone and distributed, and rejects a made-up option")
    else:
        yield Finding("pass", f"the plugin accepts what {jaxlib_name(exam)} sends")
    if len(outcomes) > len(steps):
        yield from _compare_stablehlo(exam, outcomes[len(steps) :])


def _judge_reply(exam: Exam, offer: str, outcome: StepResult) -> Finding | None:
    """None if the reply is the expected one."""
    if not outcome.ok:
        return checker_for(exam).diagnose(f"when offered {offer}", outcome)
    reply = outcome.value
    if offer == "a made-up option":
        if MADE_UP_OPTION in reply:
            return None
        summary = f"the plugin does not reject {offer}, so it may not check options at all: {shorten(reply)}"
        return Finding("unverified", summary)
    no_device = any(text in reply.lower() for text in checker_for(exam).no_device_replies)
    if not reply or (no_device and not _opens_device(exam)):
        return None
    return checker_for(exam).diagnose(f"when offered {offer}", StepResult(error=reply))


def _compare_stablehlo(exam: Exam, outcomes: list[StepResult]) -> Iterator[Finding]:
    if not all(outcome.value for outcome in outcomes):
        if checker_for(exam).must_give_stablehlo_range:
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
    outcomes = exam.run_each(Mode.CPU, [Step("imports.load", (module,)) for module in modules])
    for package, module, outcome in zip(packages, modules, outcomes):
        if not outcome.ok:
            return blame(exam, f"`import {module}`", outcome, package)
    imported = exam.start_jax()[0]
    if not imported.ok and NUMPY_ABI.search(imported.error + imported.log):
        return blame(exam, "`import jax`", imported)
    if not imported.ok:
        return JAX_IS_BROKEN
    loaded = list_all([*packages, jaxlib_name(exam)])
    return Finding("pass", f"{loaded} load with {exam.installed.describe('numpy')}")
