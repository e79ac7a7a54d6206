"""Registries, through crane, which reads Docker's credential settings."""

import json
from dataclasses import dataclass

from jaxstack import conda, process
from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.oci.layout import blob_name
from jaxstack.oci.model import GZIP, TAR, ZSTD, Image, Layer
from jaxstack.oci.store import Store


@dataclass(frozen=True)
class Crane:
    cache: Cache

    def run(self, *arguments: str) -> str:
        return process.run([conda.tool(self.cache, "crane"), *arguments])

    def digest(self, reference: str) -> str:
        return self.run("digest", reference).strip()

    def pull(self, reference: str, platform: str) -> Image:
        """Fetch one platform's image into the store."""
        store = Store(self.cache)
        with self.cache.scratch() as folder:
            self.run("pull", "--format=oci", f"--platform={platform}", reference, str(folder))
            entry = json.loads((folder / "index.json").read_bytes())["manifests"][0]
            manifest = json.loads((folder / blob_name(entry["digest"])).read_bytes())
            config = (folder / blob_name(manifest["config"]["digest"])).read_bytes()
            layers = []
            for each, diff_id in zip(
                manifest["layers"], json.loads(config)["rootfs"]["diff_ids"], strict=True
            ):
                if (blob := folder / blob_name(each["digest"])).exists():
                    store.adopt(blob, each["digest"])
                kind = {"gzip": GZIP, "zstd": ZSTD}.get(each["mediaType"][-4:], TAR)
                layers.append(Layer(each["digest"], diff_id, each["size"], kind))
        image = Image(config, tuple(layers))
        if f"linux/{image.arch}" != platform:
            raise JaxstackError(f"{reference} is an image for linux/{image.arch}, not {platform}.")
        return image
