"""A manifest of its own for an image that is published as something other than a rev.

Registries delete by digest, which takes every tag of that manifest and its attachments. An annotation gives
an experiment, or an image under a tag of the user's, another digest for the same layers and configuration.
"""

import json
from dataclasses import dataclass
from functools import cached_property

from jaxstack.oci.formats import canonical, digest_of
from jaxstack.oci.model import Image


@dataclass(frozen=True)
class _Marked(Image):
    purpose: str = ""

    @cached_property
    def manifest(self) -> bytes:
        plain = json.loads(Image(self.config, self.layers).manifest)
        return canonical(plain | {"annotations": {"jaxstack.published-as": self.purpose}})


def add(image: Image, tag: str | None) -> Image:
    """For that tag, or with None for an experiment."""
    return _Marked(image.config, image.layers, f"tag {tag}" if tag else "experiment")


def built_digest(manifest: bytes) -> str:
    """The digest that a published image had when it was built."""
    return digest_of(
        canonical({key: value for key, value in json.loads(manifest).items() if key != "annotations"})
    )
