"""An image with its local packages' code masked, for the results that an edit to that code leaves alone.

Python reads a package's code only once something tries to import it, and jax-doctor says which checks did.
"""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from jaxstack.cache import Table, key_of
from jaxstack.engines.filelayers import CODE
from jaxstack.oci.layer import Layer
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store

_IN_SITE = re.compile(r"opt/venv/lib/python[^/]+/site-packages/(__pycache__/)?(?P<top>[^/.]+)(?P<rest>.*)")
_RUN_AT_START = re.compile(r".*\.pth|(site|user)customize\b.*")


@dataclass(frozen=True)
class _Outline:
    modules: list[str]
    """The top-level names of the layer's code. Empty if Python runs some of it unasked."""
    digest: str
    """Of everything else in the layer."""


_OUTLINES = Table("outlines", _Outline, shared=True)


def mask(store: Store, image: Image, packages: Collection[str]) -> tuple[Image, list[str]]:
    """The image, fit only for making keys, and the top-level modules whose code it no longer stands for."""
    layers, modules = [], set()
    for layer in image.layers:
        names = set(layer.packages)
        if names and names.issubset(packages) and (outline := _read_outline(store, layer)).modules:
            modules.update(outline.modules)
            layer = replace(layer, diff_id=key_of(outline.modules, outline.digest))
        layers.append(layer)
    return replace(image, layers=tuple(layers)), sorted(modules)


def _read_outline(store: Store, layer: Layer) -> _Outline:
    def read() -> _Outline:
        from jaxstack.oci import tarreader

        modules, rest, runs_at_start = set(), hashlib.sha256(), False
        with layer.open_tar() as archive:
            for entry in tarreader.entries(archive):
                match = _IN_SITE.fullmatch(entry.name)
                runs_at_start |= bool(match and _RUN_AT_START.fullmatch(match["top"] + match["rest"]))
                is_importable = match and match["top"].isidentifier()
                if match and is_importable and entry.name.endswith((*CODE, ".pyc")):
                    modules.add(match["top"])
                elif not entry.name.endswith(("/", ".dist-info/RECORD")):
                    rest.update(key_of(entry.name, entry.mode).encode())
                    for chunk in entry.content:
                        rest.update(chunk)
        return _Outline([] if runs_at_start else sorted(modules), rest.hexdigest())

    return store.get_or_make(_OUTLINES, key_of(layer.diff_id), read, ask_team=not layer.is_here)
