"""Adding files to an image without harm to its links and folders.

A layer has an entry for each folder above its files, and that entry replaces whatever the image has there.
"""

import posixpath
import re
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from jaxstack.base.model import Base
from jaxstack.cache import Table, key_of
from jaxstack.errors import InputError
from jaxstack.oci import writer
from jaxstack.oci.formats import LAYER_FORMAT
from jaxstack.oci.layer import Layer
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.source import files
from jaxstack.source.files import File
from jaxstack.spec import ImageSpec

_DEBIAN_TOPS = re.compile(
    r"s?bin|boot|dev|etc|home|jax-.*|lib.*|media|mnt|opt|proc|root|run|srv|sys|tmp|usr|var"
)
"""The top folders of an image on jaxstack's own Debian base. A copy to any other meets nothing."""
_RESTORING = Table("folder-layers", Layer, lambda layer: [layer.digest])


@dataclass(frozen=True)
class Layout:
    links: dict[str, str] = field(default_factory=dict)
    folders: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    """The mode, owner and group of each."""

    def place(self, copied: Sequence[File]) -> Sequence[File]:
        """Each file at the path where it lands behind the links."""
        if not self.folders:
            return copied
        moved = {}
        for file in copied:
            folder, name = posixpath.split(file.path)
            if (place := files.resolve(folder, self.links)) is None:
                raise InputError(f"`copy` writes to /{folder}, which is a loop of links in the image.")
            path = posixpath.join(place, name)
            if files.resolve(path, self.links) in self.folders and not (file.link and path in self.links):
                raise InputError(
                    f"`copy` would put a file in place of the image's folder /{file.path}. To copy it into "
                    f"that folder, write /{file.path}/."
                )
            moved[path] = file if path == file.path else replace(file, path=path)
        return tuple(moved.values())

    def restore_folders(self, store: Store, spec: ImageSpec, copied: Sequence[File]) -> list[Layer]:
        """A layer that gives back their owners and modes to the folders that were written to, if need be."""
        if not self.folders:
            return []
        venv = [
            f"opt/venv/{folder}/*" for folder in ("bin", "include", f"lib/python{spec.python}/site-packages")
        ]
        written = files.list_folders([*venv, *(file.path for file in (*copied, *spec.files))])
        kept = sorted((folder, self.folders[folder]) for folder in written & self.folders.keys())
        lost = [(folder, each) for folder, each in kept if each != (writer.folder_mode(folder), 0, 0)]
        if not lost:
            return []

        def make() -> Layer:
            with writer.new_layer(store, spec.compression, "owners and modes of folders") as layer:
                for folder, (mode, owner, group) in lost:
                    layer.add_folder(folder, mode, (owner, group))
                return layer.finish()

        key = key_of(LAYER_FORMAT, spec.compression, lost)
        return [store.get_or_make(_RESTORING, key, make, lambda layer: layer.is_here)]


_LAYOUTS = Table("image-layouts", Layout, shared=True)


def read(store: Store, spec: ImageSpec, base: Base, image: Image) -> Layout:
    """Of `image`, which is the base with the spec's packages. Empty where it cannot matter."""
    tops = {file.path.partition("/")[0] for file in spec.copied}
    if spec.base.debian and not any(map(_DEBIAN_TOPS.fullmatch, tops)):
        return Layout()
    # Wheels hold no links, and no folder outside the venv.
    layout, into_venv = Layout(), any(file.path.startswith("opt/venv/") for file in spec.copied)
    for layer in image.layers:
        if into_venv or not layer.packages:
            is_ours = bool(layer.key) and layer not in base.image.layers
            layout = _apply_layer(store, layout, layer, is_ours=is_ours)
    return layout


def _apply_layer(store: Store, below: Layout, layer: Layer, *, is_ours: bool) -> Layout:
    """The layout after `layer`. What a layer that `is_ours` says about folders is what is to be undone."""

    def scan() -> Layout:
        from jaxstack.oci import scan

        links, folders = dict(below.links), dict(below.folders)
        for path, entry in scan.list_changes(layer):
            if entry is None:
                links = {link: to for link, to in links.items() if not f"{link}/".startswith(path)}
                folders = {each: kept for each, kept in folders.items() if not f"{each}/".startswith(path)}
                continue
            links.pop(path, None)
            if entry.kind == tarfile.SYMTYPE:
                links[path] = entry.link
            if entry.kind != tarfile.DIRTYPE:
                folders.pop(path, None)
            elif not (is_ours and path in folders):
                folders[path] = (entry.mode & 0o7777, entry.uid, entry.gid)
        return Layout(links, folders)

    return store.get_or_make(_LAYOUTS, key_of(below.links, below.folders, layer.diff_id, is_ours), scan)
