"""NVIDIA GPUs, through jax's CUDA plugin."""

from __future__ import annotations

import re
from collections.abc import Iterator

from jax_doctor.children import Step, StepResult
from jax_doctor.exam import Exam, Mode
from jax_doctor.findings import Finding, jaxlib_name, list_all, plugin_fault, plugin_fix, shorten
from jax_doctor.known_errors import PLUGIN_MISMATCHES, driver_refusal, old_driver, recognise
from jax_doctor.packages import Package
from jax_doctor.plugins.base import Checker
from jax_doctor.requirements import release

# How jax 0.4 says that it cannot compile for a GPU without one.
_NEEDS_A_GPU = re.compile(r"No visible GPU devices|Unknown backend: 'gpu'|^NotImplementedError")


class CudaChecker(Checker):
    no_device_replies = ("no visible gpu devices",)
    how_to_attach = "request nvidia.com/gpu for the pod, or use docker run --gpus all"

    def check_versions(self, jax: Package, jaxlib: Package) -> Iterator[Finding]:
        exam, wanted = self.exam, self.accelerator.wanted
        if missing := tuple(need.name for need in wanted if not exam.installed.get(need.name)):
            summary = f"a {exam.device} stack needs {list_all(missing)}"
            yield Finding("fail", summary, missing, plugin_fix(exam))
            return
        plugin, pjrt = exam.plugin
        # jax 0.4.35 itself asks for a plugin and a jaxlib of different versions.
        official = all(
            (need := jax.asks_for(package.name, exam.device)) and need.allows(package.version)
            for package in (plugin, jaxlib)
        )
        if plugin.version != pjrt.version:
            yield plugin_fault(exam, f"and {pjrt} are from different releases")
        elif release(plugin.version) != release(jaxlib.version) and not official:
            yield plugin_fault(exam, f"does not match {jaxlib}")

    def check_loading(self) -> Finding:
        loaded = self.exam.start_jax()[1].value
        if "cuda" not in loaded["platforms"]:
            return plugin_fault(self.exam, "did not register the cuda platform")
        if not loaded["kernels"]:
            cause = f"has kernels that {jaxlib_name(self.exam)} did not register, so linear algebra fails"
            return plugin_fault(self.exam, cause)
        return Finding("pass", f"{self.exam.plugin[0]} loads, initialises and registers its kernels")

    def find_host_fault(self) -> Finding | None:
        finding = cuda_driver(self.exam) if self.accelerator.usable else None
        return finding if finding and finding.status == "fail" else None

    def diagnose_compiling(self, doing: str, result: StepResult) -> Finding:
        if not recognise(self.exam, result.error, PLUGIN_MISMATCHES):
            if _NEEDS_A_GPU.search(result.error):
                return Finding("unverified", f"this jax needs a GPU {doing}")
            has_nvcc = any("nvcc" in wheel.name for wheel in self.accelerator.runtime)
            if not (has_nvcc or needs_all_of_cuda(self.exam)):
                summary = f"without CUDA's wheels, the plugin fails {doing}: {shorten(result.error)}"
                return Finding("unverified", summary)
        return self.diagnose(doing, result)


def needs_all_of_cuda(exam: Exam) -> bool:
    """Whether all of CUDA has to be here. Otherwise it may be installed on the machine that has the GPU."""
    return exam.options.device is not None or not exam.accelerator.absence


def cuda_driver(exam: Exam) -> Finding:
    """The driver belongs to the host, so no package is blamed for its faults."""
    gpu = exam.accelerator
    steps = [Step("cuda.driver_version"), *([Step("cuda.start_driver")] if gpu.usable else [])]
    results = exam.run(Mode.CPU, *steps)
    version, error = results[0].value, results[-1].error
    if not version and gpu.absence:
        return Finding("unverified", "this host has no NVIDIA driver")
    if error.startswith("OSError"):
        fix = "add the driver's folder (/usr/local/nvidia/lib64 on GKE) to LD_LIBRARY_PATH"
        return Finding("fail", f"a GPU is attached, but its driver does not load: {shorten(error)}", fix=fix)
    supports = "supports CUDA {}.{}".format(*version) if version else ""
    if version and version[0] < int(exam.device[-2:]):
        return old_driver(exam, f"it {supports}, and the stack is {exam.device}")
    if error:
        return driver_refusal(exam, error)
    return Finding("pass", f"the driver {supports}" + (", and starts" if gpu.usable else ""))
