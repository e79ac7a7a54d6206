"""The host's NVIDIA devices and driver, for the sandbox. The driver goes where GKE mounts it."""

import os
import re
import shutil
from pathlib import Path

from jaxstack.errors import JaxstackError
from jaxstack.host import process
from jaxstack.runtime.job import Mount

LIBRARIES = "/usr/local/nvidia/lib64"
_DRIVER = "libcuda.so.1"


def find_devices() -> list[Path]:
    """The GPUs and the RDMA adapters, which NCCL uses. WSL has /dev/dxg in place of /dev/nvidia*."""
    found = [*sorted(Path("/dev").glob("nvidia*")), *Path("/dev").glob("dxg")]
    if not found:
        raise JaxstackError(
            "--gpus: this host has no /dev/nvidia* device. Under Slurm, run it in a job that has GPUs."
        )
    return [*found, *Path("/dev").glob("infiniband"), *Path("/dev").glob("gdrdrv")]


def find_driver() -> list[Mount]:
    """The driver's own libraries alone: the rest of their folder would replace the image's."""
    folder = _find_driver_folder()
    names = re.compile(r"lib(cuda|cudadebugger|dxcore|nvidia-[\w-]+)\.so[\d.]*")
    libraries = [path for path in sorted(folder.iterdir()) if names.fullmatch(path.name) and path.exists()]
    mounts = [Mount(path.resolve(), f"{LIBRARIES}/{path.name}") for path in libraries]
    if program := shutil.which("nvidia-smi"):
        mounts.append(Mount(Path(program).resolve(), "/usr/local/nvidia/bin/nvidia-smi"))
    return mounts


def _find_driver_folder() -> Path:
    candidates = [Path(each, _DRIVER) for each in os.environ.get("LD_LIBRARY_PATH", "").split(":") if each]
    if ldconfig := shutil.which("ldconfig", path="/usr/sbin:/sbin"):
        listing = process.capture([ldconfig, "-p"]).stdout
        candidates += map(Path, re.findall(rf"{_DRIVER} \(.*64.*\) => (.*)", listing))
    for path in [*candidates, Path(LIBRARIES, _DRIVER)]:
        if path.exists() and path.parent.name != "stubs":
            return path.parent
    raise JaxstackError(
        f"--gpus: the NVIDIA driver's {_DRIVER} is not on this host's library path. Add its folder to "
        "LD_LIBRARY_PATH."
    )
