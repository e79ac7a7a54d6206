"""Which accelerator an environment is for, and whether this host has it. Nothing here runs a probe."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jax_doctor.options import Options
from jax_doctor.packages import Installed, Package
from jax_doctor.requirements import Requirement

DEVICES = ("cpu", "tpu", "cuda12", "cuda13")
QUIET_LIBTPU = {"TPU_SKIP_MDS_QUERY": "1", "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0"}
"""These keep libtpu from calling the metadata server and from sending telemetry."""
_SECONDS_WITHOUT_TPU = 15.0
_GOOGLE = "0x1ae0"
# Google's other PCI devices are network cards and disks. A TPU is recognised by its id or, for a chip newer
# than this list, by the PCI class "processing accelerator".
# The names are those that xpk's device types begin with.
TPU_CHIPS = {"0x0027": "v3", "0x0056": "", "0x005e": "v4", "0x0062": "v5p", "0x0063": "v5litepod"}
TPU_CHIPS |= {"0x006f": "v6e", "0x0076": "tpu7x", "0x0083": "tpu8i", "0x007c": "tpu8t"}
_ACCELERATOR_CLASS = "0x12"


@dataclass(frozen=True)
class Accelerator:
    """The defaults are those of the CPU."""

    device: str = "cpu"
    platform: str = "cpu"
    """jax's name for it."""
    plugin: Sequence[Package] = ()
    wanted: Sequence[Requirement] = ()
    """The plugin packages that fit the installed jax."""
    runtime: Sequence[Package] = ()
    """Other installed packages that the plugin cannot work without."""
    library_override: str = ""
    """A file that the user tells jax to load in place of the plugin's library."""
    absence: str = "no accelerator is expected"
    """Why there is no device to open. It is empty if there is one."""
    hidden_by: str = ""
    """The environment variable, if any, that keeps jax off the device."""
    waits_for_other_hosts: bool = False
    """The device is attached, but must not be started by this host alone."""
    can_be_hidden: bool = True
    """Whether the plugin can be queried without opening an attached device."""
    probe_environ: Mapping[str, str] = field(default_factory=dict)
    probe_seconds: float = math.inf

    @property
    def has_plugin(self) -> bool:
        return self.platform != "cpu"

    @property
    def usable(self) -> bool:
        """Whether probes use a real accelerator."""
        return not (self.absence or self.hidden_by or self.waits_for_other_hosts)

    def library(self) -> str | None:
        """The shared library that has the PJRT API."""
        if Path(self.library_override).is_file():
            return self.library_override
        return next(filter(None, map(pjrt_library, self.plugin)), None)


def choose_accelerator(options: Options, installed: Installed, environ: Mapping[str, str]) -> Accelerator:
    """The declared device, or else the one whose plugin is installed."""
    device = options.device or next(iter(installed.cuda_plugins), "cpu")
    tpu_first = not options.device and installed.libtpus and (device == "cpu" or not _tpu_absence())
    if device == "tpu" or tpu_first:
        return _describe_tpu(options, installed, environ)
    return Accelerator() if device == "cpu" else _describe_gpu(device, installed, environ)


def attached_device() -> str | None:
    """A device that this host has the hardware for."""
    if not _tpu_absence():
        return "tpu"
    return None if _gpu_absence() else "cuda12"


def _describe_gpu(device: str, installed: Installed, environ: Mapping[str, str]) -> Accelerator:
    jaxlib = installed.get("jaxlib")
    version = f"=={jaxlib.version.partition('+')[0]}" if jaxlib else ""
    hidden_by = "CUDA_VISIBLE_DEVICES" if environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") else ""
    return Accelerator(
        device,
        "cuda",
        plugin=installed.cuda_plugins.get(device, []),
        wanted=[Requirement(f"jax-{device}-{part}", version) for part in ("plugin", "pjrt")],
        runtime=installed.nvidia,
        absence=_gpu_absence(),
        hidden_by=_platform_variable(environ, "cuda", "gpu") or hidden_by,
    )


def _describe_tpu(options: Options, installed: Installed, environ: Mapping[str, str]) -> Accelerator:
    jaxes, packages = installed.present("jax"), ("libtpu", "libtpu-nightly")
    absence = _tpu_absence()
    may_start = not options.quick and (options.require_device or not _shares_slice(environ))
    return Accelerator(
        "tpu",
        "tpu",
        plugin=installed.libtpus,
        wanted=[need for jax in jaxes for name in packages if (need := jax.asks_for(name, "tpu"))][:1],
        library_override=environ.get("TPU_LIBRARY_PATH", ""),
        absence=absence,
        hidden_by=_platform_variable(environ, "tpu"),
        waits_for_other_hosts=not (absence or may_start),
        can_be_hidden=False,
        # This makes jax send the flags and options that it sends on a TPU VM.
        probe_environ={"JAX_FORCE_TPU_INIT": "1", **QUIET_LIBTPU} if absence else {},
        probe_seconds=_SECONDS_WITHOUT_TPU if absence else math.inf,
    )


def _gpu_absence() -> str:
    # WSL has only /dev/dxg.
    return unusable_nodes(["nvidia[0-9]*", "dxg"], "this host has no NVIDIA GPU (no /dev/nvidia0)")


def _tpu_absence() -> str:
    if not any(attached_tpus()):
        return "this host has no TPU on its PCI bus"
    missing = "the host's TPU is not passed to this container (no /dev/accel0 or /dev/vfio/0)"
    return unusable_nodes(["accel[0-9]*", "vfio/[0-9]*"], missing)


def _shares_slice(environ: Mapping[str, str]) -> bool:
    """Whether GKE's variables name other hosts."""
    hosts = environ.get("TPU_WORKER_HOSTNAMES", "") + environ.get("TPU_PROCESS_ADDRESSES", "")
    return "," in hosts or environ.get("MEGASCALE_NUM_SLICES", "1") not in ("", "1")


def _platform_variable(environ: Mapping[str, str], *names: str) -> str:
    """The variable that makes a platform other than these the default, which is the first in its list."""
    for variable in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):
        if environ.get(variable, "").split(",")[0].strip().lower() not in ("", *names):
            return variable
    return ""


def attached_tpus() -> Iterator[str]:
    """The PCI ids of this host's TPUs."""
    for device in Path("/sys/bus/pci/devices").glob("*"):
        vendor, model, kind = ((device / name).read_text().strip() for name in ("vendor", "device", "class"))
        if vendor == _GOOGLE and (model in TPU_CHIPS or kind.startswith(_ACCELERATOR_CLASS)):
            yield model


def pjrt_library(package: Package) -> str | None:
    paths = sorted(path for path in package.paths if path.endswith(("/libtpu.so", "/xla_cuda_plugin.so")))
    return str(package.root / paths[0]) if paths else None


def unusable_nodes(patterns: Sequence[str], missing: str) -> str:
    """Why none of these files in /dev can be opened. It is empty if one can."""
    nodes = [node for pattern in patterns for node in Path("/dev").glob(pattern)]
    if any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        return ""
    return f"this user may not open {min(nodes)}" if nodes else missing
