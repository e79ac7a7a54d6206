"""Checks of the host and container that jax runs in."""

from __future__ import annotations

import os
import re
import socket
from pathlib import Path

from jax_doctor.children import Step
from jax_doctor.exam import Exam, Mode
from jax_doctor.findings import Finding, list_all
from jax_doctor.known_errors import HOSTNAME_FIX, SHM_FIX

_ALLOCATOR = re.compile(r"[^\s:]*(?:tcmalloc|jemalloc|mimalloc|tbbmalloc)[^\s:]*")
_SYSTEM_PRELOAD = Path("/etc/ld.so.preload")
_SHM = Path("/dev/shm")
_MIN_SHM_MIB = 256
_DNS_SECONDS = 2.0


def allocator(exam: Exam) -> Finding:
    sources = {
        "unset LD_PRELOAD": exam.environ.get("LD_PRELOAD", ""),
        f"remove it from {_SYSTEM_PRELOAD}": _SYSTEM_PRELOAD.read_text() if _SYSTEM_PRELOAD.is_file() else "",
    }
    for fix, preloaded in sources.items():
        if found := _ALLOCATOR.findall(preloaded):
            risk = "which aborts the process if a library frees another allocator's memory through it"
            return Finding("warn", f"{list_all(found)} is preloaded, {risk}", fix=fix)
    return Finding("pass", "no allocator is preloaded")


def shared_memory(exam: Exam) -> Finding:
    if not _SHM.is_dir():
        return Finding("unverified", f"this system has no {_SHM}")
    usage = os.statvfs(_SHM)
    free = usage.f_bavail * usage.f_frsize // 2**20
    if usage.f_blocks and free < _MIN_SHM_MIB:  # A tmpfs with no limit reports no blocks.
        summary = f"{_SHM} has {free} MiB free; NCCL and grain's workers die of a bus error when it is full"
        return Finding("warn", summary, fix=SHM_FIX)
    return Finding("pass", f"{_SHM} has {free} MiB free" if usage.f_blocks else f"{_SHM} has no limit")


def hostname_resolves(exam: Exam) -> bool:
    # A look-up has no time limit of its own, so it runs in a child. The preflight allows it less time.
    seconds = _DNS_SECONDS * (1 if exam.options.quick else 5)
    return exam.run(Mode.CPU, Step("host.resolve_hostname"), seconds=seconds)[0].ok


def hostname(exam: Exam) -> Finding:
    subject = f"the hostname `{socket.gethostname()}`"
    if hostname_resolves(exam):
        return Finding("pass", f"{subject} resolves")
    summary = f"{subject} does not resolve, so multi-process CPU jobs fail or crash"
    return Finding("warn", summary, fix=HOSTNAME_FIX)
