"""`jax-doctor versions`: what is installed, and what it supports."""

from __future__ import annotations

import platform
from dataclasses import dataclass

from jax_doctor.accelerators import pjrt_library
from jax_doctor.children import Step
from jax_doctor.exam import Exam, Mode
from jax_doctor.findings import shorten
from jax_doctor.packages import Package


@dataclass(frozen=True)
class Plugin:
    package: str
    version: str
    pjrt_api: str | None
    stablehlo: list[str] | None
    """The oldest and the newest version that it reads."""
    error: str


@dataclass(frozen=True)
class Inventory:
    python: str
    device: str
    packages: dict[str, str]
    stablehlo: list[str] | None
    """The oldest and the newest version that jaxlib writes."""
    plugins: list[Plugin]

    def table(self) -> str:
        rows = {"python": self.python, "device": self.device, **self.packages}
        if self.stablehlo and "jaxlib" in rows:
            rows["jaxlib"] += f"  StableHLO {' to '.join(self.stablehlo)}"
        for plugin in self.plugins:
            details = [
                plugin.pjrt_api and f"PJRT API {plugin.pjrt_api}",
                plugin.stablehlo and f"StableHLO {' to '.join(plugin.stablehlo)}",
                plugin.error,
            ]
            rows[plugin.package] += "  " + ", ".join(str(detail) for detail in details if detail)
        width = max(map(len, rows))
        return "\n".join(f"{name:<{width}}  {text}" for name, text in rows.items())


def take_inventory(exam: Exam) -> Inventory:
    installed = exam.installed
    # The accelerator's own library may be one that a variable names.
    libraries = [
        (package, exam.accelerator.library() if [package] == list(exam.plugin) else pjrt_library(package))
        for package in installed.plugins
    ]
    return Inventory(
        platform.python_version(),
        exam.device,
        {package.name: package.version for package in installed.core},
        exam.run(Mode.CPU, Step("jax_internals.stablehlo_range"))[0].value,
        [_query_plugin(exam, package, library) for package, library in libraries if library],
    )


def _query_plugin(exam: Exam, package: Package, library: str) -> Plugin:
    outcomes = exam.ask_plugin(Step("pjrt.api_version", (library,)), Step("pjrt.stablehlo_range", (library,)))
    stablehlo = outcomes[1].value if outcomes[0].ok else None
    return Plugin(package.name, package.version, outcomes[0].value, stablehlo, shorten(outcomes[-1].error))
