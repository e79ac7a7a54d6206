"""Whether a report lets an image be published, and where reports are kept."""

from collections.abc import Sequence

from jax_doctor.results import Report
from jaxstack.cache import Cache, Table, key_of
from jaxstack.checks import waivers, workload
from jaxstack.engines.build import Build
from jaxstack.errors import JaxstackError
from jaxstack.matrix import Stack

REPORTS = Table("reports", Report, shared=True)


def report_key(build: Build, own: Sequence[workload.Check] | None = None) -> str:
    """`own` are the checks that were run; by default, today's."""
    checks = workload.read_checks(build.stack) if own is None else own
    return key_of(build.image.digest, [check.digest for check in checks])


def read_report(cache: Cache, build: Build) -> Report | None:
    """The last report on this exact image and today's checks, with today's waivers applied."""
    report = cache.get(REPORTS, report_key(build))
    return waivers.apply(build.stack, report) if report else None


def list_unproven(stack: Stack, report: Report) -> list[str]:
    """The checks that this stack requires and that did not pass."""
    statuses = {check.name: check.status for check in report.checks}
    own = [check.name for check in workload.read_checks(stack) if statuses.get(check.name) != "pass"]
    return [*stack.device.list_unproven(statuses), *own]


def verdict(stack: Stack, report: Report) -> str:
    """`pass` means that the image may be published."""
    return "fail" if not report.ok else "unverified" if list_unproven(stack, report) else "pass"


def admit(stack: Stack, report: Report | None) -> Report:
    """The report, if it lets its image be published."""
    if not report:
        reason = "this image has not been checked"
    elif failed := [check.name for check in report.checks if check.status == "fail"]:
        reason = f"it failed {', '.join(failed)}"
    elif missing := list_unproven(stack, report):
        reason = f"it has not passed {', '.join(missing)}, which it requires"
    else:
        return report
    raise JaxstackError(f"{stack.name} is not published: {reason}. Run `jaxstack test {stack.name}`.")
