"""A workload's wheels on a published stack, whose own packages are removed where they are replaced."""

import json
import posixpath
from collections.abc import Collection
from dataclasses import replace
from pathlib import PurePosixPath

from jaxstack.base import tools
from jaxstack.base.model import MANIFEST, Base
from jaxstack.cache import Table, key_of
from jaxstack.engines import filelayers, installed
from jaxstack.errors import InputError
from jaxstack.oci import scan
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.oci.unpack import WHITEOUT
from jaxstack.source.files import File
from jaxstack.spec import ImageSpec
from jaxstack.wheels import layers
from jaxstack.wheels.layers import Installed

_VERSIONS = Table("published-versions", dict[str, str])
_REMOVED = Table("published-files", list[str])


def install(store: Store, spec: ImageSpec, base: Base) -> Installed:
    """Only what the image does not hold already."""
    assert spec.installed is not None
    if spec.tools and tools.PACKAGES in base.system:
        raise InputError(f"{spec.name} has `tools`, and so has its published stack. Add them to that stack.")
    image, pins = base.image, spec.lock.pins
    versions = store.get_or_make(
        _VERSIONS,
        key_of(image.digest),
        lambda: json.loads(scan.read(image.layers, [MANIFEST])[MANIFEST])["packages"],
    )
    new = {name: pin for name, pin in pins.items() if pin != spec.installed.get(name)}
    gone = sorted(name for name in versions if name in new or (name in spec.installed and name not in pins))
    added = layers.install(
        store, replace(spec, lock=replace(spec.lock, pins=new), tiers=(frozenset(new),)), 2
    )
    removal = []
    if gone:
        paths = store.get_or_make(_REMOVED, key_of(image.digest, gone), lambda: _list_own_files(image, gone))
        marks = [
            File(posixpath.join(folder, WHITEOUT + name), b"", 0o644)
            for folder, name in map(posixpath.split, paths)
        ]
        removal = [filelayers.pack(store, spec, marks, "remove replaced packages")]
    kept = {name: version for name, version in versions.items() if name not in gone}
    return Installed([], removal + added.layers, kept | added.versions)


def _list_own_files(image: Image, names: Collection[str]) -> list[str]:
    """What only these packages' RECORDs list. A folder that only they use goes whole."""
    theirs: set[str] = set()
    others: set[str] = set()
    for name, files in installed.list_files(image.layers):
        (theirs if name in names else others).update(files)
    shared = {str(folder) for path in others for folder in PurePosixPath(path).parents} | others

    def top(path: str) -> str:
        folders = map(str, reversed(PurePosixPath(path).parents))
        return next((each for each in folders if each not in shared and "site-packages/" in each), path)

    return sorted({top(path) for path in theirs - others})
