"""Layers of plain files."""

from collections.abc import Iterable

from jaxstack.cache import Table, key_of
from jaxstack.oci.model import LAYER_FORMAT, Layer
from jaxstack.oci.store import Store
from jaxstack.oci.writer import new_layer
from jaxstack.source.files import File
from jaxstack.spec import ImageSpec

FILE_LAYERS = Table("file-layers", Layer, lambda layer: [layer.digest])


def copied(store: Store, spec: ImageSpec) -> list[Layer]:
    return [of(store, spec, spec.copied, "copied files")] if spec.copied else []


def is_copied(layer: Layer) -> bool:
    return layer.comment.startswith("copied files")


def of(store: Store, spec: ImageSpec, files: Iterable[File], comment: str) -> Layer:
    listed = sorted(files, key=lambda file: file.path)

    def make() -> Layer:
        with new_layer(store, spec.compression, comment) as writer:
            for file in listed:
                file.add_to(writer)
            return writer.finish()

    key = key_of(LAYER_FORMAT, spec.compression, comment, [file.identity for file in listed])
    return store.cache.get_or_make(FILE_LAYERS, key, make, lambda layer: store.has([layer]))
