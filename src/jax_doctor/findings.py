"""What is wrong, who is at fault and what to do; and the fixes that several checks share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jax_doctor.exam import Exam
from jax_doctor.packages import Package
from jax_doctor.results import Result, Status

_SEVERITY: tuple[Status, ...] = ("fail", "warn", "unverified", "pass")
_MAX_ERROR = 400


@dataclass(frozen=True)
class Finding:
    """A result before it has a check's name."""

    status: Status
    summary: str
    packages: tuple[str, ...] = ()
    fix: str = ""
    missing: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    surplus: tuple[str, ...] = ()

    def to_result(self, name: str) -> Result:
        return Result(name, **vars(self))


def unique(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))


def names(packages: Iterable[Package]) -> tuple[str, ...]:
    return unique(package.name for package in packages)


def list_all(items: Iterable[object]) -> str:
    *rest, last = list(map(str, items)) or [""]
    return f"{', '.join(rest)} and {last}" if rest else last


def list_some(items: Sequence[object], limit: int = 6) -> str:
    return list_all([*items[:limit], f"{len(items) - limit} more"] if len(items) > limit + 1 else items)


def shorten(error: str) -> str:
    """An error on one line of moderate length."""
    text = " ".join(error.split())
    return text if len(text) <= _MAX_ERROR else text[:_MAX_ERROR] + "..."


def merge(findings: Sequence[Finding]) -> Finding:
    """One finding with the worst status. It lists the problems or, if there are none, what passed."""
    ordered = sorted(findings, key=lambda finding: _SEVERITY.index(finding.status))
    shown = [finding for finding in ordered if finding.status in ("fail", "warn")] or findings
    return Finding(
        ordered[0].status,
        "\n".join(unique(finding.summary for finding in shown)),
        unique(name for finding in shown for name in finding.packages),
        "\n".join(unique(finding.fix for finding in shown if finding.fix)),
        unique(name for finding in shown for name in finding.missing),
        unique(name for finding in shown for name in finding.apt),
        unique(name for finding in shown for name in finding.surplus),
    )


def jax_with_extra(exam: Exam) -> str:
    return f"jax[{exam.device}]" if exam.accelerator.has_plugin else "jax"


def stack_fix(exam: Exam, *, again: bool = False) -> str:
    """The command that installs what the installed jax asks for on this device."""
    jax = exam.installed.get("jax")
    wanted = jax_with_extra(exam) + (f"=={jax.version}" if jax and jax.version else "")
    return exam.installed.install_command(wanted, *(["--force-reinstall"] if again else []))


def plugin_fix(exam: Exam) -> str:
    """The command that installs the plugin that matches jaxlib, or reinstalls it if it matches already."""
    installed, wanted = exam.installed, exam.accelerator.wanted
    if not (installed.get("jaxlib") and exam.plugin):
        return stack_fix(exam)
    if all((package := installed.get(need.name)) and need.allows(package.version) for need in wanted):
        return installed.reinstall_command(*exam.plugin)
    return installed.install_command(*map(str, wanted))


def plugin_fault(exam: Exam, cause: str) -> Finding:
    """A failure of the device's plugin. `cause` continues a sentence that starts with the plugin's name."""
    plugin = exam.plugin[0] if exam.plugin else "the plugin"
    return Finding("fail", f"{plugin} {cause}", names(exam.plugin), plugin_fix(exam))


def jaxlib_name(exam: Exam) -> str:
    return exam.installed.describe("jaxlib") or "jaxlib"


def two_plugins(exam: Exam) -> Finding:
    plugins = exam.installed.cuda_plugins
    kept = exam.device if exam.device in plugins else next(iter(plugins), "")
    extra = [package for device in plugins if device != kept for package in plugins[device]]
    if not extra:
        cause = "two plugins for one platform were installed, and jax can register only one"
        fix = "keep one jax-cudaNN-plugin and its jax-cudaNN-pjrt, and uninstall the rest"
        return Finding("fail", cause, fix=fix)
    return Finding(
        "fail",
        f"the {list_all(plugins)} plugins are both installed; jax registers whichever it meets first, and "
        "only logs that the other failed",
        names(extra if exam.options.device else extra + plugins[kept]),
        exam.installed.uninstall_command(*names(extra)),
        surplus=names(extra),
    )
