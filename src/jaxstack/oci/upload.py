"""Sending an image, and the documents that refer to it, to a repository."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urljoin

from jaxstack.host import parallel
from jaxstack.oci.formats import MANIFEST, canonical, descriptor, digest_of
from jaxstack.oci.layer import Layer
from jaxstack.oci.model import Image
from jaxstack.oci.refusals import Cause, RegistryError
from jaxstack.oci.registry import Repository
from jaxstack.oci.replies import Reply
from jaxstack.oci.session import PIECE, with_query

_EMPTY = b"{}"
EMPTY_DESCRIPTOR = descriptor("application/vnd.oci.empty.v1+json", _EMPTY)
_RECENT_SECONDS = 5
"""After this long a blob is looked for again, as a cleanup policy may delete one that no image names yet."""


@dataclass(frozen=True)
class Artifact:
    """A document that refers to an image."""

    media_type: str
    filename: str
    content: bytes
    more: Sequence[tuple[Layer, Mapping[str, str]]] = ()
    """Blobs of the store that go with it, each with its annotations."""

    @property
    def blobs(self) -> list[bytes | Layer]:
        return [_EMPTY, self.content, *(blob for blob, _ in self.more)]

    def manifest(self, subject: Image) -> bytes:
        title = {"annotations": {"org.opencontainers.image.title": self.filename}}
        more = [blob.descriptor | {"annotations": annotations} for blob, annotations in self.more]
        return canonical(
            {
                "schemaVersion": 2,
                "mediaType": MANIFEST,
                "artifactType": self.media_type,
                "config": EMPTY_DESCRIPTOR,
                "layers": [descriptor(self.media_type, self.content) | title, *more],
                "subject": descriptor(MANIFEST, subject.manifest),
            }
        )


class Uploader:
    """Safe to share between threads."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._seen: dict[str, float] = {}
        """When each blob was last known to be there."""
        self._sending: dict[str, threading.Lock] = {}
        self._unmountable: set[str] = set()
        """The repositories from which the registry has refused a mount."""

    def upload(self, image: Image, artifacts: Sequence[Artifact] = ()) -> None:
        """Send the blobs that are missing, then the image's manifest, then those of its artifacts."""
        blobs = [*image.layers, image.config, *(blob for artifact in artifacts for blob in artifact.blobs)]
        manifests = [artifact.manifest(image) for artifact in artifacts]
        with parallel.Pool(parallel.CONNECTIONS) as pool:
            pool.each(
                self.send, sorted({_digest(blob): blob for blob in blobs}.values(), key=_size, reverse=True)
            )
            self.repository.put_manifest(image.manifest)
            replies = pool.each(self.repository.put_manifest, manifests)
        if any("OCI-Subject" not in reply.headers for reply in replies):
            self.repository.add_referrers(image.digest, manifests)

    def send(self, blob: bytes | Layer) -> None:
        """Upload a blob, unless the repository has it or another thread has just sent it."""
        try:
            with self._sending.setdefault(digest := _digest(blob), threading.Lock()):
                if time.time() - self._seen.get(digest, 0) >= _RECENT_SECONDS:
                    self.repository.retry(partial(self._send, blob))
                    self._seen[digest] = time.time()
        except RegistryError as error:
            # A registry hashes what it is sent, so a cached blob is hashed here only once it objects.
            if error.cause in (Cause.DAMAGED, Cause.OTHER) and isinstance(blob, Layer) and blob.is_here:
                blob.verify()
            raise

    def _send(self, blob: bytes | Layer) -> None:
        """In one piece, as Artifact Registry refuses chunks."""
        digest = _digest(blob)
        if self.repository.request("HEAD", f"blobs/{digest}", pushing=True).status != 404:
            return
        source = None if isinstance(blob, bytes) or blob.is_here else blob.store.locate(digest)
        reply = self._try_mount(digest, source or "") or self.repository.request("POST", "blobs/uploads/")
        if reply.status == 201:
            return

        def pieces(file: Path) -> Iterator[bytes]:
            with file.open("rb", buffering=0) as content:
                while piece := content.read(PIECE):
                    parallel.checkpoint()
                    yield piece

        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(_size(blob))}
        if _size(blob) <= PIECE:  # The specification's monolithic upload saves a request.
            content = blob if isinstance(blob, bytes) else blob.fetch().read_bytes()
            self.repository.request("PUT", with_query(_location(reply), digest=digest), content, headers)
        else:
            body = blob if isinstance(blob, bytes) else partial(pieces, blob.fetch())
            reply = self.repository.request("PATCH", _location(reply), body, headers)
            self.repository.request("PUT", with_query(_location(reply), digest=digest))

    def _try_mount(self, digest: str, source: str) -> Reply | None:
        """A registry that will not mount should open an upload instead. Some refuse, and that gives None."""
        host, _, path = source.partition("/")
        if host != self.repository.host or source == self.repository.name or source in self._unmountable:
            return None
        target = with_query("blobs/uploads/", mount=digest, **{"from": path})
        try:
            return self.repository.request("POST", target, also_reads=path)
        except RegistryError as error:
            if error.retry_after or error.cause is Cause.SILENT:
                raise
            if error.cause in (Cause.LOGIN, Cause.ROLE, Cause.OTHER):
                self._unmountable.add(source)
            return None


def _digest(blob: bytes | Layer) -> str:
    return blob.digest if isinstance(blob, Layer) else digest_of(blob)


def _size(blob: bytes | Layer) -> int:
    return blob.size if isinstance(blob, Layer) else len(blob)


def _location(reply: Reply) -> str:
    return urljoin(reply.url, reply.headers.get("Location", ""))
