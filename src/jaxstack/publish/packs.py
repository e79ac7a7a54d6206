"""The cache's records as blobs, which are published in the same attachment as an image's report.

A pack is a gzipped JSON object that maps TABLE/KEY to a record's text. Its descriptor lists the start of
each key, so that a reader fetches only the packs that may hold what it looks for.
"""

import gzip
import io
import json
from collections.abc import Iterable, Mapping
from typing import Any

from jaxstack.cache import Table, key_of, records
from jaxstack.oci.formats import canonical, digest_of
from jaxstack.oci.layer import Layer
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store

REPORT_TYPE = "application/vnd.jaxstack.report.v1+json"
MEDIA_TYPE = "application/vnd.jaxstack.records.v1+gzip"
_KEYS = "jaxstack.keys"
_KEY_START = 8
_OWN_PACK_BYTES = 64 << 10
"""A larger table gets a pack of its own, which an edit to the source then leaves as it is."""
_LARGEST = 256 << 20
_PACKS = Table("packs", Layer, lambda pack: [pack.digest])


def make(store: Store, image: Image, used: Iterable[str]) -> list[tuple[Layer, dict[str, str]]]:
    """The shared records among `used` and behind them, less those whose layers are not in the image."""
    blobs = set(image.blobs)
    tables: dict[str, dict[str, str]] = {}
    for name, (checksum, notes) in sorted(store.list_used(used).items()):
        if notes.shared and blobs.issuperset(notes.blobs) and store.trusts(notes):
            tables.setdefault(name.partition("/")[0], {})[name] = checksum
    groups: list[dict[str, str]] = [{}]
    for table in tables.values():
        if sum(store.record_path(name).stat().st_size for name in table) > _OWN_PACK_BYTES:
            groups.append(table)
        else:
            groups[0] |= table
    return [(_pack(store, group), {_KEYS: " ".join(map(_start, group))}) for group in groups if group]


def _pack(store: Store, checksums: Mapping[str, str]) -> Layer:
    def make() -> Layer:
        found = {name: records.read(store.record_path(name)) for name in checksums}
        plain = canonical({name: record[1].decode() for name, record in found.items() if record})
        content = gzip.compress(plain, 4, mtime=0)
        with store.scratch() as scratch:
            (scratch / "pack").write_bytes(content)
            store.adopt(scratch / "pack", digest := digest_of(content))
        return Layer(store, digest, digest_of(plain), len(content), MEDIA_TYPE)

    return store.get_or_make(_PACKS, key_of(checksums), make, lambda layer: layer.is_here)


def may_hold(descriptor: Mapping[str, Any], name: str) -> bool:
    return descriptor["mediaType"] == MEDIA_TYPE and _start(name) in descriptor["annotations"][_KEYS]


def read(content: bytes) -> dict[str, str]:
    """ValueError, OSError or EOFError if it is no pack."""
    return dict(json.loads(gzip.GzipFile(fileobj=io.BytesIO(content)).read(_LARGEST)))


def _start(name: str) -> str:
    return name.partition("/")[2][:_KEY_START]
