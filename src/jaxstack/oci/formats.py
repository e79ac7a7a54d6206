"""The media types, digests and JSON that images are written in."""

import hashlib
import json
from typing import Any

from jaxstack.cache.records import Text

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
TAR = "application/vnd.oci.image.layer.v1.tar"
GZIP = f"{TAR}+gzip"
ZSTD = f"{TAR}+zstd"

LAYER_FORMAT = 3
"""Part of every layer's key in the cache. Raise it whenever the same inputs would give other bytes."""
EPOCH = 315_619_200
"""The time of files, unless a layer names another. Zip archives cannot hold one before 1980."""
CREATED = "1980-01-02T00:00:00Z"
CHUNK = 1 << 20


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def canonical(document: object) -> Text:
    return Text(json.dumps(document, sort_keys=True, separators=(",", ":")), "utf-8")


def descriptor(media_type: str, content: bytes) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}
