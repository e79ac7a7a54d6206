"""Checks that jax starts, and that its plugin loads and accepts what jaxlib sends."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jax_doctor import known_errors
from jax_doctor.blame import NUMPY_ABI, blame, diagnose
from jax_doctor.checks import driver
from jax_doctor.children import NO_ANSWER, Step, StepResult
from jax_doctor.exam import CPU_DEVICES, IMPORT_JAX, Exam, Setting, free_loopback_address
from jax_doctor.findings import Finding, brief, jaxlib_name, listed, merged, names, plugin_fault, stack_fix
from jax_doctor.packages import Package
from jax_doctor.probes.backend import MADE_UP_OPTION
from jax_doctor.requirements import release

JAX_IS_BROKEN = Finding("unverified", "jax itself does not work here; see backend-init")
LEFT_ALONE = Finding("unverified", "libtpu was not started, as it may wait for the slice's other hosts")
DEFAULT_BACKEND = Step("backend.default_backend")
_COMPILED_AGAINST_NUMPY = {"ml-dtypes": "ml_dtypes", "scipy": "scipy.linalg"}
# What each plugin says when it has accepted the options and then finds no device.
_NO_DEVICE = {
    "cuda": ("no visible gpu devices",),
    "tpu": ("device found", "no tpu", "no devices found"),
}


def _start(exam: Exam) -> list[StepResult]:
    steps = (IMPORT_JAX, Step("backend.load_plugins"), Step("backend.compute"))
    return exam.run(Setting.PLUGINS, *steps)


def plugin_library(exam: Exam, packages: list[Package]) -> str | None:
    """The shared library that has the PJRT API."""
    if packages == exam.installed.libtpus and Path(exam.environ.get("TPU_LIBRARY_PATH", "")).is_file():
        return exam.environ["TPU_LIBRARY_PATH"]
    for package in packages:
        for path in sorted(package.paths):
            if path.endswith(("/libtpu.so", "/xla_cuda_plugin.so")):
                return str(package.root / path)
    return None


def plugin_trouble(exam: Exam, doing: str, outcome: StepResult) -> Finding:
    """Judges an error, a crash or a time-out of the plugin. `doing` completes "fails ..."."""
    text = outcome.error + "\n" + (outcome.log if outcome.died else "")
    if exam.libtpu_without_tpu:
        unknown = Finding("unverified", f"with no TPU, libtpu fails {doing}: {brief(outcome.error)}")
        return known_errors.recognise(exam, text, known_errors.PLUGIN_MISMATCHES) or unknown
    if exam.platform == "tpu" and outcome.error.startswith(NO_ANSWER) and not exam.tpu_left_alone:
        return known_errors.waiting_for_slice(exam, outcome.error)
    cause = f"fails {doing} with {jaxlib_name(exam)}: {brief(outcome.error)}"
    return known_errors.recognise(exam, text) or plugin_fault(exam, cause)


def backend_init(exam: Exam) -> Finding:
    outcomes = _start(exam)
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
    if exam.platform == "cuda" and len(findings) == 1:
        findings.append(_cuda_loads(exam, loaded))
    elif exam.platform == "tpu":
        findings.append(libtpu_loads(exam))
    if exam.on_device and merged(findings).status == "pass":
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
        return plugin_trouble(exam, "when jax starts, even on the CPU,", outcome)
    return _other_plugin(exam, outcome.error)


def _other_plugin(exam: Exam, error: str) -> Finding:
    plugins = names(exam.installed.plugins)
    fix = exam.installed.uninstall_command(*plugins) if plugins else "remove that plugin"
    return Finding("fail", f"a plugin keeps jax from starting cleanly: {brief(error)}", plugins, fix)


def _logged_error(exam: Exam, error: str) -> Finding:
    if known := known_errors.recognise(
        exam, error, (*known_errors.PLUGIN_MISMATCHES, known_errors.TWO_PLUGINS)
    ):
        return known
    if exam.platform == "cuda" and "cuda" in error:
        return plugin_fault(
            exam, f"does not initialise with {jaxlib_name(exam)}, which jax only logs: {brief(error)}"
        )
    return _other_plugin(exam, error)


def _cuda_loads(exam: Exam, loaded: StepResult) -> Finding:
    if "cuda" not in loaded.value["platforms"]:
        return plugin_fault(exam, "did not register the cuda platform")
    if not loaded.value["kernels"]:
        return plugin_fault(
            exam, f"has kernels that {jaxlib_name(exam)} did not register, so linear algebra fails"
        )
    return Finding("pass", f"{exam.plugin[0]} loads, initialises and registers its kernels")


def libtpu_loads(exam: Exam) -> Finding:
    library = plugin_library(exam, exam.plugin)
    if not library:
        return Finding("fail", "no libtpu.so is installed", ("libtpu",), stack_fix(exam))
    # jax finds the wheel's library through its Python module.
    module = [Step("imports.load", ("libtpu",))] if exam.installed.owner(library) else []
    version = exam.ask_plugin(*module, Step("pjrt.api_version", (library,)))[-1]
    if version.error.startswith(NO_ANSWER):
        return plugin_trouble(exam, "to load", version)
    if not version.ok:  # Loading needs no TPU.
        return plugin_fault(exam, f"fails to load: {brief(version.error)}")
    return Finding("pass", f"libtpu loads and has PJRT API {version.value}")


def default_backend(exam: Exam) -> Finding:
    """Whether a program started here gets an accelerator."""
    if fault := driver.fault(exam):
        return fault
    outcome = exam.run(Setting.HOST, DEFAULT_BACKEND)[0]
    if not outcome.ok:
        return plugin_trouble(exam, "to start on the accelerator", outcome)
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
    if exam.platform == "cpu":
        return None
    if exam.tpu_left_alone:
        return LEFT_ALONE
    library = plugin_library(exam, exam.plugin)
    if not library:
        return Finding("unverified", f"no {exam.device} plugin is installed; see versions")
    if exam.platform == "tpu" and (loads := libtpu_loads(exam)).status != "pass":
        return loads
    findings = list(_offers(exam, library))
    if any(finding.status == "fail" for finding in findings) and not exam.bare_jax().ok:
        return JAX_IS_BROKEN
    if exam.platform == "cuda" and exam.on_device and merged(findings).status == "pass":
        findings.append(default_backend(exam))  # The offers were made with the GPU hidden.
    return merged(findings)


def _offers(exam: Exam, library: str) -> Iterator[Finding]:
    platform = exam.platform
    steps = {
        "jax's options": Step("backend.offer_options", (platform,)),
        "a made-up option": Step("backend.offer_made_up_option", (platform,)),
        "the options of a distributed job": Step(
            "backend.offer_distributed_options", (platform, free_loopback_address())
        ),
    }
    if exam.tpu_attached:  # A second client would compete with the first for the device.
        steps = dict(list(steps.items())[:1])
    # One process gives both versions and replies, so that a large plugin is loaded once.
    ranges = [Step("jax_internals.stablehlo_range"), Step("pjrt.stablehlo_range", (library,))]
    outcomes = exam.ask_plugin(*steps.values(), *ranges)
    replies = [_judge_reply(exam, offer, outcome) for offer, outcome in zip(steps, outcomes)]
    if doubts := [reply for reply in replies if reply]:
        yield doubts[0] if doubts[0].status == "fail" else merged(doubts)
    elif not exam.tpu_attached:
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
        return plugin_trouble(exam, f"when offered {offer}", outcome)
    reply = outcome.value
    if offer == "a made-up option":
        if MADE_UP_OPTION in reply:
            return None
        return Finding(
            "unverified", f"the plugin does not reject {offer}, so its consent proves nothing: {brief(reply)}"
        )
    no_device = any(text in reply.lower() for text in _NO_DEVICE[exam.platform])
    if not reply or (no_device and not exam.tpu_attached):
        return None
    return plugin_trouble(exam, f"when offered {offer}", StepResult(error=reply))


def _stablehlo(exam: Exam, outcomes: list[StepResult]) -> Iterator[Finding]:
    if not all(outcome.value for outcome in outcomes):
        if exam.platform == "tpu":  # Older CUDA plugins give no range, and are tied to one jaxlib anyway.
            yield Finding("unverified", "libtpu does not say which StableHLO versions it reads")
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
    imported = _start(exam)[0]
    if not imported.ok and NUMPY_ABI.search(imported.error + imported.log):
        findings.append(blame(exam, "`import jax`", imported))
    if findings:
        return findings[0]
    if not imported.ok:
        return JAX_IS_BROKEN
    loaded = listed([*packages, jaxlib_name(exam)])
    return Finding("pass", f"{loaded} load with {exam.installed.describe('numpy')}")
