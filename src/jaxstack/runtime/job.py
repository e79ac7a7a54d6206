"""What to run in an image."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxstack.oci.model import Image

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
    """Whether it must run as root and be able to give files to other users, as dpkg does."""
    timeout: float | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Read-only files to add, by their path in the image."""
    user: str | None = None
    """Overrides the image's user."""
    gpus: bool = False
    log: Callable[[str], None] | None = None
    """Gets each line of stderr as it is written."""
    owners_log: Path | None = None
    """Where a sandbox with a single user notes the owners that it could not set."""

    def user_in(self, image: Image) -> str:
        """A base image's own USER does not count, as the images built on it do not keep it."""
        is_stack = "jaxstack.version" in image.labels and not self.owners
        return self.user or (is_stack and image.settings.get("User")) or "root"


def read_proxies() -> dict[str, str]:
    """The host's proxy variables, for a job that fetches Debian packages."""
    names = ("http_proxy", "https_proxy", "no_proxy")
    return {name: os.environ[name] for name in names if name in os.environ}
