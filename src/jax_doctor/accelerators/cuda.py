"""NVIDIA GPUs, through jax's CUDA plugin."""

from __future__ import annotations

import re
from collections.abc import Iterator

from jax_doctor import known_errors
from jax_doctor.accelerators.base import Accelerator, unusable_nodes
from jax_doctor.children import Step, StepResult
from jax_doctor.exam import Exam, Setting
from jax_doctor.findings import Finding, brief, jaxlib_name, listed, names, plugin_fault, plugin_fix
from jax_doctor.packages import Package
from jax_doctor.requirements import Requirement, release

# How jax 0.4 says that it cannot compile for a GPU without one.
_NEEDS_A_GPU = re.compile(r"No visible GPU devices|Unknown backend: 'gpu'|^NotImplementedError")


class Cuda(Accelerator):
    platform = "cuda"
    devices = ("cuda12", "cuda13")
    has_plugin = True
    no_device_replies = ("no visible gpu devices",)
    how_to_attach = "request nvidia.com/gpu for the pod, or use docker run --gpus all"

    def __init__(self, exam: Exam, device: str) -> None:
        super().__init__(exam, device)
        self.plugin = exam.installed.cuda_plugins.get(device, [])
        self.runtime = exam.installed.nvidia
        jaxlib = exam.installed.get("jaxlib")
        version = f"=={jaxlib.version.partition('+')[0]}" if jaxlib else ""
        self.wanted = [Requirement(f"jax-{device}-{part}", version) for part in ("plugin", "pjrt")]
        # WSL has only /dev/dxg.
        self.absence = unusable_nodes(
            ["nvidia[0-9]*", "dxg"], "this host has no NVIDIA GPU (no /dev/nvidia0)"
        )
        none_visible = exam.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        self.hidden_by = self._platform_variable("cuda", "gpu") or "CUDA_VISIBLE_DEVICES" * none_visible

    def version_faults(self, jax: Package, jaxlib: Package) -> Iterator[Finding]:
        exam = self.exam
        if missing := tuple(need.name for need in self.wanted if not exam.installed.get(need.name)):
            yield Finding("fail", f"a {self.device} stack needs {listed(missing)}", missing, plugin_fix(exam))
            return
        plugin, pjrt = self.plugin
        # jax 0.4.35 itself asks for a plugin and a jaxlib of different versions.
        official = all(
            (need := jax.asks_for(package.name, self.device)) and need.allows(package.version)
            for package in (plugin, jaxlib)
        )
        if plugin.version != pjrt.version:
            yield plugin_fault(exam, f"and {pjrt} are from different releases")
        elif release(plugin.version) != release(jaxlib.version) and not official:
            yield plugin_fault(exam, f"does not match {jaxlib}")

    def loads(self) -> Finding:
        loaded = self.exam.start_jax()[1].value
        if "cuda" not in loaded["platforms"]:
            return plugin_fault(self.exam, "did not register the cuda platform")
        if not loaded["kernels"]:
            cause = f"has kernels that {jaxlib_name(self.exam)} did not register, so linear algebra fails"
            return plugin_fault(self.exam, cause)
        return Finding("pass", f"{self.plugin[0]} loads, initialises and registers its kernels")

    def host_fault(self) -> Finding | None:
        finding = driver(self.exam) if self.usable else None
        return finding if finding and finding.status == "fail" else None

    def compile_trouble(self, doing: str, result: StepResult) -> Finding:
        if not known_errors.recognise(self.exam, result.error, known_errors.PLUGIN_MISMATCHES):
            if _NEEDS_A_GPU.search(result.error):
                return Finding("unverified", f"this jax needs a GPU {doing}")
            if not (must_be_complete(self.exam) or any("nvcc" in name for name in names(self.runtime))):
                summary = f"without CUDA's wheels, the plugin fails {doing}: {brief(result.error)}"
                return Finding("unverified", summary)
        return self.trouble(doing, result)


def must_be_complete(exam: Exam) -> bool:
    """Whether all of CUDA has to be here. Otherwise it may be installed on the machine that has the GPU."""
    return exam.options.device is not None or not exam.accelerator.absence


def driver(exam: Exam) -> Finding:
    """The driver belongs to the host, so no package is blamed for its faults."""
    gpu = exam.accelerator
    steps = [Step("cuda.driver_version"), *([Step("cuda.start_driver")] if gpu.usable else [])]
    results = exam.run(Setting.CPU, *steps)
    version, error = results[0].value, results[-1].error
    if not version and gpu.absence:
        return Finding("unverified", "this host has no NVIDIA driver")
    if error.startswith("OSError"):
        fix = "add the driver's folder (/usr/local/nvidia/lib64 on GKE) to LD_LIBRARY_PATH"
        return Finding("fail", f"a GPU is attached, but its driver does not load: {brief(error)}", fix=fix)
    supports = "supports CUDA {}.{}".format(*version) if version else ""
    if version and version[0] < int(exam.device[-2:]):
        return known_errors.old_driver(exam, f"it {supports}, and the stack is {exam.device}")
    if error:
        return known_errors.driver_refusal(exam, error)
    return Finding("pass", f"the driver {supports}" + (", and starts" if gpu.usable else ""))
