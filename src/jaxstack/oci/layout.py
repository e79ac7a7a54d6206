"""Images outside the cache: OCI layouts, and the archives that `docker load` reads."""

import json
import shutil
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxstack.errors import InputError
from jaxstack.host import atomic, parallel
from jaxstack.oci.formats import CHUNK, INDEX, MANIFEST, canonical, descriptor, digest_of
from jaxstack.oci.layer import Layer, fetch_all
from jaxstack.oci.model import Image
from jaxstack.oci.tarheader import header

REF_NAME = "org.opencontainers.image.ref.name"
_MARKER = canonical({"imageLayoutVersion": "1.0.0"})


def blob_name(digest: str) -> str:
    return "blobs/" + digest.replace(":", "/")


def _index(entries: Iterable[Mapping[str, Any]]) -> bytes:
    return canonical({"schemaVersion": 2, "mediaType": INDEX, "manifests": list(entries)})


def _entry(image: Image, annotations: Mapping[str, str]) -> dict[str, Any]:
    platform = {"architecture": image.arch, "os": "linux"}
    return descriptor(MANIFEST, image.manifest) | {"platform": platform, "annotations": annotations}


def export(image: Image, folder: Path, tag: str) -> None:
    """Add the image to the layout in `folder`, beside those with other tags."""
    if folder.is_file() or (any(folder.glob("*")) and not (folder / "oci-layout").exists()):
        raise InputError(f"{folder} holds something other than an OCI layout. Name a new or empty folder.")
    index = folder / "index.json"
    try:
        earlier = json.loads(index.read_bytes())["manifests"] if index.exists() else []
    except (ValueError, KeyError) as error:
        raise InputError(f"{index} is not an OCI index: {error}") from None
    atomic.write(folder / "oci-layout", _MARKER)

    def copy(layer: Layer) -> None:
        with atomic.replacing(folder / blob_name(layer.digest)) as file, layer.open_blob() as blob:
            shutil.copyfileobj(blob, file, CHUNK)

    with parallel.Pool(parallel.CORES) as pool:
        pool.each(copy, image.layers)
    for content in (image.config, image.manifest):
        atomic.write(folder / blob_name(digest_of(content)), content)
    others = [entry for entry in earlier if entry.get("annotations", {}).get(REF_NAME) != tag]
    atomic.write(index, _index([*others, _entry(image, {REF_NAME: tag})]))


def stream_archive(image: Image, name: str) -> Iterator[bytes]:
    """A tar that is both an OCI layout and, by its manifest.json, an archive for any Docker."""
    config = blob_name(digest_of(image.config))
    layers = [blob_name(layer.digest) for layer in image.layers]
    annotations = {REF_NAME: name.rpartition(":")[2], "io.containerd.image.name": _qualified(name)}
    small = {
        "oci-layout": _MARKER,
        "index.json": _index([_entry(image, annotations)]),
        "manifest.json": canonical([{"Config": config, "RepoTags": [name], "Layers": layers}]),
        config: image.config,
        blob_name(image.digest): image.manifest,
    }
    fetch_all(image.layers)
    for path, content in small.items():
        if path == config:  # Apptainer makes no folder that the archive does not list
            yield from (header(folder, tarfile.DIRTYPE, 0o755) for folder in ("blobs", "blobs/sha256"))
        yield header(path, tarfile.REGTYPE, 0o644, len(content))
        yield content + bytes(-len(content) % tarfile.BLOCKSIZE)
    for path, layer in dict(zip(layers, image.layers, strict=True)).items():
        yield header(path, tarfile.REGTYPE, 0o644, layer.size)
        with layer.open_blob() as blob:
            while chunk := blob.read(CHUNK):
                yield chunk
        if padding := -layer.size % tarfile.BLOCKSIZE:
            yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _qualified(name: str) -> str:
    """containerd's image store keeps names in full, as Docker expands them."""
    return name if "/" in name else f"docker.io/library/{name}"
