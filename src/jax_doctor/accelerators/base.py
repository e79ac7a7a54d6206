"""What the checks ask of an accelerator. The answers given here are those of the CPU."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from jax_doctor import known_errors
from jax_doctor.blame import diagnose, misfit
from jax_doctor.children import StepResult
from jax_doctor.exam import Exam
from jax_doctor.findings import Finding, brief, jaxlib_name, plugin_fault
from jax_doctor.packages import Package
from jax_doctor.requirements import Requirement


class Accelerator:
    platform = "cpu"
    """jax's name for it."""
    devices: tuple[str, ...] = ("cpu",)
    has_plugin = False
    can_be_hidden = True
    """Whether the plugin can be questioned without opening an attached device."""
    no_device_replies: tuple[str, ...] = ()
    """What the plugin says, in lower case, when it has accepted the options and then finds no device."""
    must_give_stablehlo_range = False
    """Older CUDA plugins give none, and are tied to one jaxlib anyway."""
    how_to_attach = ""

    def __init__(self, exam: Exam, device: str) -> None:
        self.exam, self.device = exam, device
        self.plugin: list[Package] = []
        self.wanted: list[Requirement] = []
        """The plugin packages that fit the installed jax."""
        self.runtime: list[Package] = []
        """Other installed packages that the plugin cannot work without."""
        self.absence = "no accelerator is expected"
        """Why there is no device to open. It is empty if there is one."""
        self.hidden_by = ""
        """The environment variable, if any, that keeps jax off the device."""
        self.waits_for_other_hosts = False
        """The device is attached, but must not be started by this host alone."""
        self.probe_environ: dict[str, str] = {}
        self.probe_seconds = exam.options.timeout

    @property
    def usable(self) -> bool:
        """Whether probes use a real accelerator."""
        return not (self.absence or self.hidden_by or self.waits_for_other_hosts)

    def library(self) -> str | None:
        """The shared library that has the PJRT API."""
        return next(filter(None, map(pjrt_library, self.plugin)), None)

    def version_faults(self, jax: Package, jaxlib: Package) -> Iterable[Finding]:
        return ()

    def loads(self) -> Finding | None:
        """Whether the plugin loads as jax starts."""
        return None

    def obstacle(self) -> Finding | None:
        """Why the plugin cannot be asked to make a client or to compile."""
        return None

    def host_fault(self) -> Finding | None:
        """Why this stack cannot use the attached device, found without making a client."""
        return None

    def trouble(self, doing: str, result: StepResult) -> Finding:
        """Judges an error, a crash or a time-out of the plugin. `doing` completes "fails ..."."""
        cause = f"fails {doing} with {jaxlib_name(self.exam)}: {brief(result.error)}"
        known = known_errors.recognise(self.exam, result.evidence) or misfit(self.exam, result)
        return known or plugin_fault(self.exam, cause)

    def compile_trouble(self, doing: str, result: StepResult) -> Finding:
        return self.trouble(doing, result) if self.has_plugin else diagnose(self.exam, "compiling", result)

    def _platform_variable(self, *names: str) -> str:
        """The variable that makes a platform other than these the default, which is the first in its list."""
        for variable in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):
            if self.exam.environ.get(variable, "").split(",")[0].strip().lower() not in ("", *names):
                return variable
        return ""


def pjrt_library(package: Package) -> str | None:
    paths = sorted(path for path in package.paths if path.endswith(("/libtpu.so", "/xla_cuda_plugin.so")))
    return str(package.root / paths[0]) if paths else None


def unusable_nodes(patterns: Sequence[str], missing: str) -> str:
    """Why none of these files in /dev can be opened. It is empty if one can."""
    nodes = [node for pattern in patterns for node in Path("/dev").glob(pattern)]
    if any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        return ""
    return f"this user may not open {min(nodes)}" if nodes else missing
