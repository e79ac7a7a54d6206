"""The platforms that images are built for, as each tool spells them."""

import platform
from dataclasses import dataclass

GLIBC_MINOR = 35
"""Wheels may need glibc 2.35 at most, so that one lock serves Debian 12, Ubuntu 22.04 and later."""


@dataclass(frozen=True)
class Platform:
    arch: str
    """OCI's and Debian's name."""
    machine: str
    """The kernel's and the wheel tags' name."""
    conda: str
    conda_mac: str

    def __str__(self) -> str:
        return f"linux/{self.arch}"


PLATFORMS = {
    str(each): each
    for each in (
        Platform("amd64", "x86_64", "linux-64", "osx-64"),
        Platform("arm64", "aarch64", "linux-aarch64", "osx-arm64"),
    )
}


def native() -> Platform:
    """The platform whose programs this host's processor runs."""
    return PLATFORMS["linux/arm64" if platform.machine() in ("aarch64", "arm64") else "linux/amd64"]
