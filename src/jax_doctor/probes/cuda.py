"""Probes of NVIDIA's libraries, compiler and driver."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import re
import subprocess
from pathlib import Path

from jax_doctor.probes import jax_internals

_STUB_LIBRARY = 34


def library_version(device: str, name: str) -> list[int | None]:
    """The loaded version, or None if the library does not load, and the one that the plugin was built for."""
    jax_internals.discover_plugins()
    module = jax_internals.cuda_versions(device)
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


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver supports. The call does not initialise the driver."""
    version = ctypes.c_int()
    _call_driver("cuDriverGetVersion", ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def start_driver() -> None:
    """What every CUDA program does first. It takes no memory on a GPU."""
    _call_driver("cuInit", 0)


def _call_driver(function: str, argument: object) -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    if status := getattr(driver, function)(argument):
        # The toolkit's stub fails every call, so it cannot name its own error.
        name = ctypes.c_char_p(b"CUDA_ERROR_STUB_LIBRARY" if status == _STUB_LIBRARY else None)
        driver.cuGetErrorName(status, ctypes.byref(name))
        raise RuntimeError(f"{function} failed: {name.value.decode() if name.value else status}")


def rdma_devices() -> list[str]:
    """The adapters that libibverbs opens, found with the calls that NCCL makes."""
    verbs = _libibverbs()
    verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
    verbs.ibv_open_device.restype = ctypes.c_void_p
    verbs.ibv_get_device_name.restype = ctypes.c_char_p
    devices = map(ctypes.c_void_p, itertools.takewhile(bool, verbs.ibv_get_device_list(None) or ()))
    return [verbs.ibv_get_device_name(device).decode() for device in devices if verbs.ibv_open_device(device)]


def _libibverbs() -> ctypes.CDLL:
    for name in filter(None, [os.environ.get("NCCL_IBVERBS_LIB"), "libibverbs.so"]):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    return ctypes.CDLL("libibverbs.so.1")
