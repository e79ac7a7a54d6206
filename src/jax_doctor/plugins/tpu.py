"""Google's TPUs, through libtpu."""

from __future__ import annotations

from collections.abc import Iterator

from jax_doctor.accelerators import TPU_CHIPS, attached_tpus
from jax_doctor.children import NO_ANSWER, Step, StepResult
from jax_doctor.exam import Exam, Mode
from jax_doctor.findings import Finding, list_all, names, plugin_fault, shorten, stack_fix
from jax_doctor.known_errors import PLUGIN_MISMATCHES, WAITING_FOR_SLICE, recognise
from jax_doctor.options import UsageError
from jax_doctor.packages import Package
from jax_doctor.plugins.base import Checker

_CHIP_TABLE = Step("jax_internals.tpu_chips")


class TpuChecker(Checker):
    must_give_stablehlo_range = True
    no_device_replies = ("device found", "no tpu", "no devices found")
    how_to_attach = "request google.com/tpu for the pod, or use docker run --privileged on a TPU VM"

    def check_versions(self, jax: Package, jaxlib: Package) -> Iterator[Finding]:
        plugin, chosen = self.accelerator.plugin, self.accelerator.library_override
        for need in self.accelerator.wanted:
            if not plugin:
                yield Finding("fail", f"a tpu stack needs {need}", (need.name,), stack_fix(self.exam))
            elif not any(each.name == need.name and need.allows(each.version) for each in plugin):
                yield plugin_fault(self.exam, f"is installed, but {jax} asks for {need}")
        if chosen and self.exam.installed.owner(chosen) not in plugin:
            summary = f"TPU_LIBRARY_PATH makes jax load {chosen}, whose version is unknown"
            yield Finding("warn", summary, names(plugin), "unset TPU_LIBRARY_PATH")

    def check_loading(self) -> Finding:
        exam, library = self.exam, self.accelerator.library()
        if not library:
            return Finding("fail", "no libtpu.so is installed", ("libtpu",), stack_fix(exam))
        # jax finds the wheel's library through its Python module.
        module = [Step("imports.load", ("libtpu",))] if exam.installed.owner(library) else []
        version = exam.ask_plugin(*module, Step("pjrt.api_version", (library,)))[-1]
        if version.error.startswith(NO_ANSWER):
            return self.diagnose("to load", version)
        if not version.ok:  # Loading needs no TPU.
            return plugin_fault(exam, f"fails to load: {shorten(version.error)}")
        return Finding("pass", f"libtpu loads and has PJRT API {version.value}")

    def find_obstacle(self) -> Finding | None:
        if self.accelerator.waits_for_other_hosts:
            return Finding("unverified", "libtpu was not started, as it may wait for the slice's other hosts")
        return loading if (loading := self.check_loading()).status != "pass" else None

    def find_host_fault(self) -> Finding | None:
        """jax sets up a TPU only if its own table has the chip, and otherwise runs on the CPU."""
        known = None if self.accelerator.absence else self.exam.run(Mode.CPU, _CHIP_TABLE)[0].value
        if not known or not (unknown := sorted(set(attached_tpus()) - known.keys())):
            return None
        chips = list_all(f"{TPU_CHIPS.get(chip) or 'a newer chip'} (PCI id {chip})" for chip in unknown)
        jax, supported = self.exam.installed.describe("jax"), list_all(read_known_chips(self.exam))
        summary = f"this host's TPU is {chips}, and {jax} knows only {supported}, so it would run on the CPU"
        return Finding("fail", summary, ("jax",), "use a stack with a newer jax")

    def diagnose(self, doing: str, result: StepResult) -> Finding:
        # How libtpu behaves with no TPU is unknown, so only a known error counts against it.
        if self.accelerator.absence:
            unknown = Finding("unverified", f"with no TPU, libtpu fails {doing}: {shorten(result.error)}")
            return recognise(self.exam, result.evidence, PLUGIN_MISMATCHES) or unknown
        if result.error.startswith(NO_ANSWER) and not self.accelerator.waits_for_other_hosts:
            return WAITING_FOR_SLICE.explain(self.exam, result.error)
        return super().diagnose(doing, result)


def read_known_chips(exam: Exam) -> list[str]:
    """The TPU generations in this jax's own table."""
    table = exam.run(Mode.CPU, _CHIP_TABLE)[0]
    if not table.ok:
        raise UsageError(f"cannot read jax's table of TPU chips: {shorten(table.error)}")
    generations = filter(None, {TPU_CHIPS.get(chip, name) for chip, name in table.value.items()})
    return sorted(generations, key=lambda name: name.removeprefix("tpu").removeprefix("v"))
