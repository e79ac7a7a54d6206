"""What accelerators this host has, found without opening any of them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

_GOOGLE = "0x1ae0"
# Google's other PCI devices are network cards and disks. A TPU is told by its id or, for a chip newer than
# this list, by the PCI class "processing accelerator".
_TPU_IDS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076", "0x007c", "0x0083"}
_ACCELERATOR_CLASS = "0x12"


def absence(platform: str) -> str:
    """Why this process has no `cuda` or `tpu` device to open, or nothing if it has one."""
    dev = Path("/dev")
    if platform == "cuda":
        nodes = [*dev.glob("nvidia[0-9]*"), *dev.glob("dxg")]  # WSL has only /dev/dxg.
        missing = "this host has no NVIDIA GPU (no /dev/nvidia0)"
    elif any(map(_is_tpu, Path("/sys/bus/pci/devices").glob("*"))):
        nodes = [*dev.glob("accel[0-9]*"), *dev.glob("vfio/[0-9]*")]
        missing = "the host's TPU is not passed to this container (no /dev/accel0 or /dev/vfio/0)"
    else:
        return "this host has no TPU on its PCI bus"
    if not nodes:
        return missing
    if not any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        return f"this user may not open {min(nodes)}"
    return ""


def _is_tpu(device: Path) -> bool:
    vendor, model, kind = ((device / name).read_text().strip() for name in ("vendor", "device", "class"))
    return vendor == _GOOGLE and (model in _TPU_IDS or kind.startswith(_ACCELERATOR_CLASS))


def hiding_variable(platform: str, environ: Mapping[str, str]) -> str:
    """The environment variable, if any, that keeps jax off the accelerator."""
    names = {"cuda", "gpu"} if platform == "cuda" else {platform}
    for variable in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):
        # The first platform in the list is the default one.
        if environ.get(variable) and environ[variable].split(",")[0].strip().lower() not in names:
            return variable
    if platform == "cuda" and environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES"
    return ""


def shares_tpu_slice(environ: Mapping[str, str]) -> bool:
    """Whether GKE's variables say that a TPU client would wait for other hosts."""
    lists = ("TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES")
    return any("," in environ.get(name, "") for name in lists) or environ.get(
        "MEGASCALE_NUM_SLICES", "1"
    ) not in ("", "1")
