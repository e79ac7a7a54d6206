"""All that differs between devices. A new device is one more entry."""

from collections.abc import Mapping
from dataclasses import dataclass

_MAY_WARN = ("numerics",)
"""Required checks that may end in a warning: a waived failure, or one on an accelerator stack's CPU."""


@dataclass(frozen=True)
class Device:
    name: str
    kind: str
    """`cpu`, `tpu` or `gpu`."""
    required_checks: tuple[str, ...]
    """What must pass before an image is published."""
    plugins: tuple[str, ...] = ()
    """The packages that jax's extra of this name brings in and that must stay in step with jaxlib."""
    override_key: str | None = None
    """The matrix key that names the first plugin's version."""
    env: tuple[tuple[str, str], ...] = ()
    path: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    """Debian packages that go above the base, which all devices share."""

    def list_unproven(self, statuses: Mapping[str, str]) -> list[str]:
        """The checks that keep an image from being published, given each result's status by its name."""
        proven = {name for name, status in statuses.items() if status == "pass"}
        proven |= {name for name in _MAY_WARN if statuses.get(name) == "warn"}
        return [name for name in self.required_checks if name not in proven]

    def allows_waiving(self, check: str) -> bool:
        return check not in self.required_checks or check in _MAY_WARN

    @property
    def held(self) -> tuple[str, ...]:
        """The packages whose versions an install inside the image may not change."""
        return ("jax", "jaxlib", *self.plugins)


def _cuda(major: int) -> Device:
    return Device(
        f"cuda{major}",
        "gpu",
        required_checks=("backend-init", "pjrt-options", "sharded-train-step", "numerics"),
        plugins=(f"jax-cuda{major}-plugin", f"jax-cuda{major}-pjrt"),
        override_key="cuda_plugin",
        env=(
            # GKE mounts the driver here; the other two make NVIDIA's container runtime bring it.
            ("LD_LIBRARY_PATH", "/usr/local/nvidia/lib64:/usr/local/nvidia/lib"),
            ("NVIDIA_DRIVER_CAPABILITIES", "compute,utility"),
            ("NVIDIA_VISIBLE_DEVICES", "all"),
        ),
        path=("/usr/local/nvidia/bin",),
        # NCCL loads these for InfiniBand and RoCE, and without them falls back to TCP.
        apt=("ibverbs-providers", "libibverbs1"),
    )


DEVICES = {
    device.name: device
    for device in (
        Device("cpu", "cpu", required_checks=("backend-init", "sharded-train-step", "numerics")),
        Device(
            "tpu",
            "tpu",
            required_checks=("versions", "cpu-train-step", "numerics"),
            plugins=("libtpu",),
            override_key="libtpu",
        ),
        _cuda(12),
        _cuda(13),
    )
}
