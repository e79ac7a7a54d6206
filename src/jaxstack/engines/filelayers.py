"""Layers of plain files. Copied files are split by how often they change, so that an edit sends little."""

import posixpath
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from jaxstack.cache import Table, key_of
from jaxstack.host import parallel
from jaxstack.oci.formats import LAYER_FORMAT
from jaxstack.oci.layer import Layer, announce
from jaxstack.oci.store import Store
from jaxstack.oci.writer import new_layer
from jaxstack.source.files import File
from jaxstack.spec import ImageSpec

FILE_LAYERS = Table(
    "file-layers", Layer, lambda layer: [layer.digest], shared=True, product=lambda layer: layer.digest
)
_COPIED = "copied files"
_LIGHT = 1 << 20
"""Files that weigh less than this in all share one layer."""
_PER_FILE = 1 << 10
"""What opening a file adds to its weight in bytes."""
_LARGE_FILE = 256 << 10
CODE = (".py", ".ipynb", ".sh", ".gin", ".yaml", ".yml", ".toml", ".cfg", ".md")
_MOST_LAYERS = {"large": 4, "data": 2, "code": 8}
"""By kind of file, from the lowest layers up. A kind takes all of its layers or one."""
_SPLIT = 8 << 20


def pack_copied(store: Store, spec: ImageSpec, files: Sequence[File]) -> list[Layer]:
    with parallel.Pool(parallel.CORES) as pool:
        return pool.each(lambda group: pack(store, spec, group[1], group[0]), _split(files).items())


def is_copied(layer: Layer) -> bool:
    return layer.comment.startswith(_COPIED)


def pack(store: Store, spec: ImageSpec, files: Iterable[File], comment: str) -> Layer:
    listed = sorted(files, key=lambda file: file.path)
    key = key_of(LAYER_FORMAT, spec.compression, comment, [file.identity for file in listed])

    def make() -> Layer:
        with new_layer(store, spec.compression, comment) as writer:
            for file in listed:
                file.add_to(writer)
            return replace(writer.finish(), key=key)

    # Code has usually just been edited, and a light layer is packed before a registry would answer.
    ask_team = not comment.startswith(f"{_COPIED}: code") and _weight(listed) > 2 * _LIGHT
    layer = store.get_or_make(FILE_LAYERS, key, make, lambda layer: layer.is_readable, ask_team=ask_team)
    announce([layer])
    return layer


def _split(files: Sequence[File]) -> dict[str, Sequence[File]]:
    """By each layer's comment. The split depends on the files alone, so every machine makes the same."""
    if _weight(files) < _LIGHT:
        return {_COPIED: files} if files else {}
    kinds: dict[str, list[File]] = {kind: [] for kind in _MOST_LAYERS}
    for file in files:
        kind = "large" if file.size >= _LARGE_FILE else "code" if file.path.endswith(CODE) else "data"
        kinds[kind].append(file)
    groups: dict[str, Sequence[File]] = {}
    for kind, members in kinds.items():
        parts: list[list[File]] = [[] for _ in range(_MOST_LAYERS[kind] if _weight(members) > _SPLIT else 1)]
        for file in members:
            # Small files stay with their folder, so that one change to a package touches one layer.
            name = file.path if kind == "large" else posixpath.dirname(file.path)
            parts[zlib.crc32(name.encode(errors="replace")) % len(parts)].append(file)
        groups |= {f"{_COPIED}: {kind} {number}": part for number, part in enumerate(parts, start=1) if part}
    return groups


def _weight(files: Sequence[File]) -> int:
    return sum(file.size for file in files) + _PER_FILE * len(files)
