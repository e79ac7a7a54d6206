"""Images that were pulled whole, kept in the cache."""

import json
from dataclasses import replace

from jaxstack.cache import Table, key_of
from jaxstack.host import progress
from jaxstack.oci.crane import Crane
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store

_PULLED = Table("pulled", Image, lambda image: image.blobs)


def image(store: Store, reference: str, platform: str) -> Image:
    """`reference` ends in a digest. Each layer's comment is its line of the image's history."""

    def pull() -> Image:
        with progress.step(f"pulling {reference.partition('@')[0]}"):
            found = Crane(store.cache).pull(reference, platform)
        history = [
            entry for entry in json.loads(found.config).get("history", ()) if not entry.get("empty_layer")
        ]
        if len(history) != len(found.layers):
            return found
        layers = zip(found.layers, history, strict=True)
        return Image(
            found.config, tuple(replace(each, comment=line.get("created_by", "")) for each, line in layers)
        )

    key = key_of(reference.partition("@")[2], platform)
    return store.cache.get_or_make(_PULLED, key, pull, lambda found: store.has(found.layers))
