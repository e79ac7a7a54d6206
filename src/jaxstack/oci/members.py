"""Other images' layers of several gzip members, which some lazy pullers misread. 0.3.0 wrote such layers."""

from dataclasses import replace
from itertools import compress

from isal import igzip_lib

from jaxstack.host import parallel, progress
from jaxstack.oci.formats import CHUNK, GZIP
from jaxstack.oci.layer import Layer, fetch_all
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.oci.writer import compress_tar


def join(store: Store, image: Image) -> Image:
    """The image with each such layer compressed again as one member. Diff IDs and other layers stay."""

    def rewrite(layer: Layer) -> Layer:
        with layer.open_tar() as archive:
            return replace(compress_tar(store, "gzip", archive), comment=layer.comment)

    fetch_all(image.layers)
    with parallel.Pool(parallel.CORES) as pool:
        found = pool.each(_has_several, image.layers)
        split = list(compress(image.layers, found))
        if not split:
            return image
        with progress.step(f"making one gzip member of each of {len(split)} layers"):
            joined = dict(zip(split, pool.each(rewrite, split), strict=True))
    return Image(image.config, tuple(joined.get(layer, layer) for layer in image.layers))


def _has_several(layer: Layer) -> bool:
    if layer.media_type != GZIP:
        return False
    inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
    with layer.fetch().open("rb") as file:
        while not inflater.eof:
            parallel.checkpoint()
            raw = file.read(CHUNK) if inflater.needs_input else b""
            try:
                if not inflater.decompress(raw, CHUNK) and not raw and inflater.needs_input:
                    break
            except igzip_lib.IsalError:  # type: ignore[misc]
                break
        # Damage is reported by whatever reads the layer's files.
        return inflater.eof and bool(inflater.unused_data or file.read(1))
