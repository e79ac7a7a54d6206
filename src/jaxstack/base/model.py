"""A base image, with what is known about its content."""

import runpy
from dataclasses import dataclass
from functools import cache
from typing import Any

from jaxstack.host import shipped
from jaxstack.oci.model import Image

DPKG_STATUS = "var/lib/dpkg/status"
CONDA_PACKAGES = "opt/python/conda-packages.json"
MANIFEST = "opt/jaxstack/manifest.json"


@dataclass(frozen=True)
class Base:
    image: Image
    python: str | None
    """The interpreter's path in the image."""
    system: dict[str, str]
    """The text of DPKG_STATUS and CONDA_PACKAGES, where the image has them."""
    made: float = 0
    """When it was made, in seconds since 1970."""

    @property
    def debian_packages(self) -> dict[str, str]:
        return dict(load_describe_script()["debian"](self.system.get(DPKG_STATUS, "")))


@cache
def load_describe_script() -> dict[str, Any]:
    """The functions of the script that writes an image's manifest."""
    return runpy.run_path(str(shipped.TEMPLATES / "rootfs/opt/jaxstack/describe.py"))
