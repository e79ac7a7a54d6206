"""Images in a registry, named by any reference."""

import json
from dataclasses import replace

from jaxstack.cache import Table, key_of
from jaxstack.cache.records import Text
from jaxstack.errors import JaxstackError
from jaxstack.host import parallel
from jaxstack.oci import names
from jaxstack.oci.formats import GZIP, TAR, ZSTD
from jaxstack.oci.layer import Layer
from jaxstack.oci.model import Image
from jaxstack.oci.refusals import Cause, RegistryError
from jaxstack.oci.registry import Repository
from jaxstack.oci.store import Store

_PULLED = Table("pulled", Image, lambda image: image.blobs)


def resolve(reference: str) -> str:
    """The digest of what the reference names, which may be an index of several platforms."""
    name, version = names.split(reference)
    return Repository(name).read_digest(version)


def open_image(store: Store, reference: str, platform: str) -> Image:
    """`reference` ends in a digest. A layer is fetched when read, and its comment is its line of history."""
    name, digest = names.split(reference)

    def make() -> Image:
        try:
            image = _describe(store, reference, platform)
            for layer in image.layers:
                if failure := store.failures.get((name, layer.digest)):
                    raise failure
                store.note_location(layer.digest, name)
        except RegistryError as error:
            if error.cause is not Cause.ABSENT:
                raise
            raise JaxstackError(
                f"the registry no longer has all of {reference}. Have it pushed again, or name another rev. "
                "`build --refresh-base` moves a workload to the image that its tag names now."
            ) from None
        history = [
            each for each in json.loads(image.config).get("history", ()) if not each.get("empty_layer")
        ]
        if len(history) != len(image.layers):
            return image
        layers = zip(image.layers, history, strict=True)
        return Image(
            image.config, tuple(replace(each, comment=line.get("created_by", "")) for each, line in layers)
        )

    return store.get_or_make(_PULLED, key_of(digest, platform), make, lambda image: image.is_readable)


def pull(store: Store, reference: str, platform: str) -> Image:
    """Fetch all of one platform's image."""
    image, name = _describe(store, reference, platform), names.split(reference)[0]
    with parallel.Pool(parallel.CONNECTIONS) as pool:
        missing = {layer for layer in image.layers if not layer.is_here}
        pool.each(lambda layer: store.download(name, layer.digest, layer.size), missing)
    return image


def _describe(store: Store, reference: str, platform: str) -> Image:
    name, version = names.split(reference)
    try:
        image = _read_image(store, store.connect(name), version, platform)
        is_for = f"linux/{image.arch}"
    except (ValueError, LookupError, TypeError, AttributeError):
        raise JaxstackError(f"{reference} is not a container image, or its manifest is damaged.") from None
    if is_for != platform:
        raise JaxstackError(f"{reference} is an image for {is_for}, not {platform}.")
    return image


def _read_image(store: Store, repository: Repository, version: str, platform: str) -> Image:
    manifest = json.loads(repository.require_manifest(version))
    while "manifests" in manifest:
        offered: dict[str, str] = {}
        for entry in manifest["manifests"]:
            stated = entry.get("platform") or {"os": "linux", "architecture": "amd64"}
            offered.setdefault(f"{stated['os']}/{stated['architecture']}", entry["digest"])
        if platform not in offered:
            raise JaxstackError(f"{repository.name} has that image for {', '.join(offered)}, not {platform}.")
        manifest = json.loads(repository.require_manifest(_check_digest(offered[platform])))
    config = repository.read(_check_digest(manifest["config"]["digest"])) or b""
    layers = []
    for each, diff_id in zip(manifest["layers"], json.loads(config)["rootfs"]["diff_ids"], strict=True):
        kind = {"gzip": GZIP, "zstd": ZSTD}.get(each["mediaType"][-4:], TAR)
        digests = _check_digest(each["digest"]), _check_digest(diff_id)
        layers.append(Layer(store, *digests, int(each["size"]), kind))
    return Image(Text(config), tuple(layers))


def _check_digest(digest: str) -> str:
    """It becomes part of a path in the cache."""
    if not names.DIGEST.fullmatch(digest):
        raise ValueError(digest)
    return digest
