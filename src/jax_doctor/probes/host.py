"""Probes of the host: its name and its system libraries."""

from __future__ import annotations

import os
import re
import socket
import subprocess
from pathlib import Path


def resolve_hostname() -> None:
    socket.getaddrinfo(socket.gethostname(), None)


def find_missing_libraries(files: list[str]) -> dict[str, list[str]]:
    """For each shared library, those that it needs and the loader cannot find. None of their code runs."""
    loader = re.search(r"/\S*/ld-[^/\s]*\.so\S*", Path("/proc/self/maps").read_text())
    if not loader or "musl" in loader[0]:
        raise LookupError("this Python does not use glibc")
    missing = {}
    environ = {**os.environ, "LD_TRACE_LOADED_OBJECTS": "1"}  # As ldd does, without a shell for each file.
    for file in files:
        traced = subprocess.run(
            [loader[0], file], env=environ, capture_output=True, text=True, errors="replace"
        )
        if names := re.findall(r"(\S+) => not found", traced.stdout):
            missing[file] = names
    return missing
