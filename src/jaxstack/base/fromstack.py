"""A published stack's image as a base."""

import re

from packaging.version import Version

from jaxstack.base import tools
from jaxstack.base.model import CONDA_PACKAGES, DPKG_STATUS, Base
from jaxstack.oci import members, pulled, scan
from jaxstack.oci.layer import fetch_all
from jaxstack.oci.store import Store
from jaxstack.spec import ImageSpec

_VENV = "opt/venv/pyvenv.cfg"


def make_base(store: Store, spec: ImageSpec) -> Base:
    image = pulled.open_image(store, spec.base.image or "", str(spec.platform))
    # From 0.4.0 on every layer is one gzip member, so none has to be fetched to find that out.
    if Version(image.labels.get("jaxstack.version", "0")) < Version("0.4"):
        image = members.join(store, image)
    others = [layer for layer in image.layers if not layer.packages]
    fetch_all(others)
    found = scan.read(others, [DPKG_STATUS, CONDA_PACKAGES, tools.PACKAGES, _VENV])
    home = re.search(r"^home = (.*)", found.pop(_VENV, b"").decode(), re.MULTILINE)
    system = {path: content.decode() for path, content in found.items()}
    return Base(image, f"{home[1]}/python{spec.python}" if home else None, system)
