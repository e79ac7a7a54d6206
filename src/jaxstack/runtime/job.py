"""What to run in an image."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

HOSTNAME = "localhost"
"""It resolves with no network, which gloo needs."""


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Job:
    """It gets the image's environment and `env`, and nothing of the host's. Its writes are thrown away."""

    command: Sequence[str]
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str | None = None
    network: bool = False
    """False leaves it loopback only."""
    interactive: bool = False
    owners: bool = False
    """Whether it must be able to give files to other users, as dpkg does."""
    timeout: float | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Read-only files to add, by their path in the image."""


def proxies() -> dict[str, str]:
    """The host's proxy variables, for a job that fetches Debian packages."""
    return {
        name: os.environ[name] for name in ("http_proxy", "https_proxy", "no_proxy") if name in os.environ
    }
