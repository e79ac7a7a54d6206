"""Probes of NVIDIA's libraries, compiler and driver. None needs a GPU."""

from __future__ import annotations

import ctypes
import re
import subprocess
from pathlib import Path

from jax_doctor.probes import private


def library_version(device: str, name: str) -> list[int | None]:
    """The loaded version, or None if the library does not load, and the one that the plugin was built for."""
    private.discover_plugins()
    module = private.cuda_versions(device)
    try:
        loaded = getattr(module, f"{name}_get_version")()
    except (RuntimeError, SystemError):
        loaded = None
    return [loaded, getattr(module, f"{name}_build_version")()]


def mapped_libraries() -> list[str]:
    return sorted(set(re.findall(r" (/.*\.so.*)", Path("/proc/self/maps").read_text())))


def ptxas_version(path: str) -> str:
    output = subprocess.run([path, "--version"], capture_output=True, text=True, check=True).stdout
    match = re.search(r"release (\d+\.\d+)", output)
    if not match:
        raise ValueError(f"--version printed {output!r}")
    return match[1]


def driver_version() -> int:
    """The newest CUDA that the driver supports. The call does not initialise the driver."""
    version = ctypes.c_int()
    if status := ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version)):
        raise OSError(f"cuDriverGetVersion returned {status}")
    return version.value
