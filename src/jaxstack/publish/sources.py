"""A published image as a source of records, and what is checked before one of them is believed."""

import json
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any, TypeVar

from jaxstack.cache import Table
from jaxstack.cache.records import Text
from jaxstack.host import parallel
from jaxstack.oci.formats import digest_of
from jaxstack.oci.model import Image
from jaxstack.oci.refusals import Cause, RegistryError
from jaxstack.oci.registry import Repository
from jaxstack.oci.store import Store
from jaxstack.publish import marks, packs, tags

T = TypeVar("T")
_MOST_ATTACHMENTS = 4
_MALFORMED = ValueError, LookupError, TypeError, AttributeError, RecursionError, EOFError, OSError, zlib.error
_IDENTIFY = itemgetter("digest", "diff_id", "size", "media_type")


@dataclass
class Source:
    """One report attachment of one tagged image."""

    repository: Repository
    tag: str
    manifest: bytes
    attachment: str
    """The digest of the attachment's manifest."""
    descriptors: Sequence[dict[str, Any]]
    _packs: dict[str, dict[str, str]] = field(default_factory=dict)

    def read_record(self, store: Store, table: Table[T], key: str) -> T | None:
        """The record, if it matches the image and the registry still has its layers."""
        name = f"{table.name}/{key}"
        with _skipping_nonsense():
            for descriptor in self.descriptors:
                text = packs.may_hold(descriptor, name) and self._pack(descriptor["digest"]).get(name)
                if text and (record := store.decode(table, text.encode())) is not None:
                    return record if self._matches_image(table, key, record, text) else None
        return None

    def _matches_image(self, table: Table[T], key: str, record: T, text: str) -> bool:
        if blobs := set(table.blobs(record)):
            objects: list[dict[str, Any]] = []
            json.loads(text, object_hook=objects.append)
            named = {_IDENTIFY(each) for each in objects if "diff_id" in each}
            if not (named <= self._layers and blobs <= {layer[0] for layer in self._layers}):
                return False
        product = table.product(record) if table.product else None
        return not product or product == marks.built_digest(self.manifest) or self._image.states(key, product)

    def _pack(self, digest: str) -> dict[str, str]:
        if digest not in self._packs:
            self._packs[digest] = {}
            self._packs[digest] = packs.read(self.repository.read(digest) or b"")
        return self._packs[digest]

    @cached_property
    def _image(self) -> Image:
        return Image(Text(self.repository.read(json.loads(self.manifest)["config"]["digest"]) or b""))

    @cached_property
    def _layers(self) -> set[tuple[str, str, int, str]]:
        """Those of the image's layers that no cleanup policy has deleted."""
        layers = json.loads(self.manifest)["layers"]
        diff_ids = json.loads(self._image.config)["rootfs"]["diff_ids"]
        with parallel.Pool(parallel.CONNECTIONS) as pool:
            present = pool.each(self.repository.has_blob, [layer["digest"] for layer in layers])
        return {
            (layer["digest"], diff_id, layer["size"], layer["mediaType"])
            for layer, diff_id, is_there in zip(layers, diff_ids, present, strict=True)
            if is_there and re.fullmatch("(sha256:[0-9a-f]{64}){2}", layer["digest"] + diff_id)
        }


def read(repository: Repository, tag: str) -> list[Source]:
    """Empty for an image that has lost its attachments, or that jaxstack did not publish."""
    found: list[Source] = []
    with _skipping_nonsense():
        if not (manifest := repository.read_manifest(tag)):
            return []
        listed = repository.list_referrers(digest := digest_of(manifest))
        reports = [entry["digest"] for entry in listed if entry.get("artifactType") == packs.REPORT_TYPE]
        for report in reports[-_MOST_ATTACHMENTS:]:
            with _skipping_nonsense():
                attachment = json.loads(repository.read_manifest(report) or b"")
                if attachment["subject"]["digest"] == digest:
                    found.append(Source(repository, tag, manifest, report, attachment["layers"]))
    return found


def rank_tags(all_tags: Sequence[str], stack: str) -> list[str]:
    """The tags worth searching for a stack's parts, best first. There are few, however many exist."""
    revs = tags.revs(all_tags)
    own = [tags.rev(stack, number) for number in revs.get(stack, ())]

    def nearest(names: Sequence[str]) -> list[str]:
        """Names that share more words with the stack's are likelier to share its jax and its device."""
        return sorted(names, key=lambda name: (-len(set(name.split("-")) & set(stack.split("-"))), name))

    others = nearest([tags.rev(name, numbers[0]) for name, numbers in revs.items() if name != stack])
    experiments = sorted(tag for tag in all_tags if tags.experiment_stack(tag) == stack)
    rest = [tag for tag in all_tags if tags.experiment_stack(tag) or not tags.is_reserved(tag)]
    named = nearest(list(set(rest).difference(revs, experiments)))
    return [*own[:1], *experiments[:4], *others[:12], *own[1:4], *named[:4]]


@contextmanager
def _skipping_nonsense() -> Iterator[None]:
    """Anyone who can push can have written these documents. One that is malformed or damaged is skipped."""
    try:
        yield
    except _MALFORMED:
        pass
    except RegistryError as error:
        if error.cause is not Cause.OTHER:
            raise
