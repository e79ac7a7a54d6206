"""The list of packages that an image carries."""

from jaxstack.base.model import MANIFEST
from jaxstack.cache import Table, key_of
from jaxstack.engines import filelayers
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store

_MANIFESTS = Table("manifests", str, shared=True)


def manifest(store: Store, image: Image) -> bytes | None:
    """The image's /opt/jaxstack/manifest.json. It is kept, so that a push after an edit reads no layer."""
    layers = [layer for layer in image.layers if not filelayers.is_copied(layer)]

    def read() -> str:
        from jaxstack.oci import scan

        return scan.read(store, layers, [MANIFEST]).get(MANIFEST, b"").decode(errors="replace")

    key = key_of([layer.diff_id for layer in layers])
    # A layer that is here is quicker to read than the registry is to search.
    text = store.cache.get_or_make(_MANIFESTS, key, read, ask_team=not store.holds(layers[-1]))
    return text.encode() or None
