"""Probes of NVIDIA's libraries, compiler and driver. None needs a GPU."""

from __future__ import annotations

import ctypes
import re
import subprocess
from pathlib import Path
from typing import Any

from jax_doctor.probes import private


def libraries(device: str, names: list[str]) -> dict[str, Any]:
    """Each library's loaded (or None) and built-against version, and the files that are then mapped."""
    private.discover_plugins()
    module = private.cuda_versions(device)
    versions = {}
    for name in names:
        try:
            loaded = getattr(module, f"{name}_get_version")()
        except (RuntimeError, SystemError):
            loaded = None
        versions[name] = [loaded, getattr(module, f"{name}_build_version")()]
    mapped = set(re.findall(r" (/.*\.so.*)", Path("/proc/self/maps").read_text()))
    return {"versions": versions, "mapped": sorted(mapped)}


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
