"""`jax-doctor memory`: what a step needs on each device of a machine that is not there."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

from jax_doctor.checks.training import compile_for, diagnose_compiling
from jax_doctor.children import StepResult
from jax_doctor.exam import CPU_DEVICES, Exam
from jax_doctor.findings import Finding, shorten
from jax_doctor.options import UsageError
from jax_doctor.results import Status
from jax_doctor.targets import Target

_SIZES = ("argument", "output", "alias", "temporary", "peak", "capacity")


@dataclass(frozen=True)
class Memory:
    """Bytes are per device, and None where they are unknown."""

    target: str
    step: str
    capacity_bytes: int
    status: Status = "unverified"
    summary: str = ""
    fits: bool | None = None
    argument_bytes: int | None = None
    output_bytes: int | None = None
    alias_bytes: int | None = None
    temporary_bytes: int | None = None
    peak_bytes: int | None = None

    def table(self) -> str:
        sizes = {name: getattr(self, f"{name}_bytes") for name in _SIZES}
        lines = [f"{name:<10} {_format_size(size):>12}" for name, size in sizes.items() if size is not None]
        title = f"{self.step} on {self.target}, per device"
        return "\n".join([title, *lines, f"{self.status}: {self.summary}"])


def _format_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def measure(exam: Exam, target: Target, step: str | None) -> Memory:
    host_share = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // CPU_DEVICES
    memory = Memory(target.name, step or "built-in", target.capacity or host_share)
    compiled = compile_for(exam, target, *_parse_step(step))
    if isinstance(compiled, StepResult):
        if compiled.ok:
            return _judge(memory, target, compiled.value)
        if "RESOURCE_EXHAUSTED" in compiled.error:  # The TPU compiler refuses what does not fit.
            summary = f"does not fit: {shorten(compiled.error)}"
            return replace(memory, status="fail", fits=False, summary=summary)
        if compiled.died or compiled.error.startswith(("XlaRuntimeError", "JaxRuntimeError")):
            compiled = diagnose_compiling(exam, target, compiled)
        else:
            compiled = Finding("fail", f"the step is at fault: {shorten(compiled.error)}")
    return replace(memory, status=compiled.status, summary=compiled.summary)


def _parse_step(step: str | None) -> tuple[str, ...]:
    if step is None:
        return ()
    file, _, function = step.rpartition(":")
    if not (file and function.isidentifier()):
        raise UsageError(f"--step takes FILE:FUNCTION, not {step!r}")
    if not Path(file).is_file():
        raise UsageError(f"--step: {file} is not a file")
    return str(Path(file).absolute()), function


def _judge(memory: Memory, target: Target, sizes: dict[str, int]) -> Memory:
    if not sizes:
        return replace(memory, summary="the step compiles, but this compiler gives no memory analysis")
    # XLA's own peak figure leaves out temporaries in some releases, so it cannot compare two of them.
    peak = sizes["argument"] + sizes["output"] - sizes["alias"] + sizes["temp"]
    share = peak / memory.capacity_bytes
    need = f"{_format_size(peak)} is {share:.0%} of a device"
    status: Status = "fail" if share > 1 else "warn" if share > target.usable else "pass"
    summaries = {
        "pass": f"fits: {need}",
        "warn": f"fits only if XLA_PYTHON_CLIENT_MEM_FRACTION is raised from {target.usable}: {need}",
        "fail": f"does not fit: {need}",
    }
    return replace(
        memory,
        status=status,
        summary=summaries[status],
        fits=share <= 1,
        argument_bytes=sizes["argument"],
        output_bytes=sizes["output"],
        alias_bytes=sizes["alias"],
        temporary_bytes=sizes["temp"],
        peak_bytes=peak,
    )
