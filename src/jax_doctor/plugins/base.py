"""What the checks ask about an accelerator's plugin. The answers given here are those of the CPU."""

from __future__ import annotations

from collections.abc import Iterable

from jax_doctor.blame import unsupported_jax
from jax_doctor.children import StepResult
from jax_doctor.exam import Exam
from jax_doctor.findings import Finding, jaxlib_name, plugin_fault, shorten
from jax_doctor.known_errors import recognise
from jax_doctor.packages import Package


class Checker:
    no_device_replies: tuple[str, ...] = ()
    """What the plugin says, in lower case, when it has accepted the options and then finds no device."""
    must_give_stablehlo_range = False
    """Older CUDA plugins give none, and are tied to one jaxlib anyway."""
    how_to_attach = ""

    def __init__(self, exam: Exam) -> None:
        self.exam, self.accelerator = exam, exam.accelerator

    def check_versions(self, jax: Package, jaxlib: Package) -> Iterable[Finding]:
        return ()

    def check_loading(self) -> Finding | None:
        """Whether the plugin loads as jax starts."""
        return None

    def find_obstacle(self) -> Finding | None:
        """Why the plugin cannot be asked to make a client or to compile."""
        return None

    def find_host_fault(self) -> Finding | None:
        """Why this stack cannot use the attached device, found without making a client."""
        return None

    def diagnose(self, doing: str, result: StepResult) -> Finding:
        """Judges an error, a crash or a time-out of the plugin. `doing` completes "fails ..."."""
        cause = f"fails {doing} with {jaxlib_name(self.exam)}: {shorten(result.error)}"
        known = recognise(self.exam, result.evidence) or unsupported_jax(self.exam, result)
        return known or plugin_fault(self.exam, cause)

    def diagnose_compiling(self, doing: str, result: StepResult) -> Finding:
        return self.diagnose(doing, result)
