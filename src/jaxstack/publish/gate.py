"""What may be published: an image with a passing report on that exact image."""

from jax_doctor.results import Report
from jaxstack.checks.verdict import unproven
from jaxstack.errors import JaxstackError
from jaxstack.matrix import Stack


def admit(stack: Stack, report: Report | None) -> Report:
    if not report:
        reason = "this image has not been checked"
    elif failed := [check.name for check in report.checks if check.status == "fail"]:
        reason = f"it failed {', '.join(failed)}"
    elif missing := unproven(stack, report):
        reason = f"it has not passed {', '.join(missing)}, which it requires"
    else:
        return report
    raise JaxstackError(f"{stack.name} is not published: {reason}. Run `jaxstack test {stack.name}`.")
