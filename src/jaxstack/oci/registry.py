"""A repository that jaxstack publishes to, and takes layers and records from."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urljoin

from jaxstack.oci import refusals
from jaxstack.oci.formats import INDEX, MANIFEST, canonical, descriptor, digest_of
from jaxstack.oci.refusals import Cause, Limits, RegistryError

if TYPE_CHECKING:
    from jaxstack.oci.replies import Reply
    from jaxstack.oci.session import Session

T = TypeVar("T")
_DOCKER = "application/vnd.docker.distribution.manifest"
_ACCEPT = {"Accept": f"{MANIFEST}, {INDEX}, {_DOCKER}.v2+json, {_DOCKER}.list.v2+json"}


@dataclass(frozen=True)
class Repository:
    """Content goes in by digest, and only `tag` gives it a name. All that is read is checked by digest."""

    name: str
    limits: Limits | None = None
    """Shorter ones than the defaults, for a caller that can do without the repository."""
    pushing: bool = False
    """Whether it is read in order to push to it."""
    sessions: dict[str, "Session"] = field(default_factory=dict, compare=False, repr=False)
    """By name. One is added at the first request, as its HTTP library is slow to import."""
    _manifests: dict[str, bytes] = field(default_factory=dict, compare=False, repr=False)
    _outages: list[RegistryError] = field(default_factory=list, compare=False, repr=False)
    """Failures that took minutes to meet. Later requests fail at once with the same."""
    _written: set[str] = field(default_factory=set, compare=False, repr=False)
    """The digests of the manifests that the registry has accepted."""

    @property
    def host(self) -> str:
        return self.name.partition("/")[0]

    @property
    def _session(self) -> "Session":
        from jaxstack.oci.session import Session

        return self.sessions.get(self.name) or self.sessions.setdefault(self.name, Session(self.name))

    def list_tags(self) -> list[str]:
        tags: list[str] = []
        for page in self._read_pages("tags/list?n=1000"):
            tags += page.json().get("tags") or []
        return tags

    def has(self, tag: str) -> bool:
        return self._get(f"manifests/{tag}", "HEAD").status != 404

    def read_manifest(self, reference: str) -> bytes | None:
        """The manifest of a tag or a digest, if there is one."""
        if known := self._manifests.get(reference):
            return known
        if (reply := self._get(f"manifests/{reference}")).status == 404:
            return None
        digest = digest_of(reply.content)
        if reference.startswith("sha256:") and reference != digest:
            raise self._damaged(reference)
        return self._manifests.setdefault(digest, reply.content)

    def require_manifest(self, reference: str) -> bytes:
        if (manifest := self.read_manifest(reference)) is None:
            raise RegistryError(self.name, f"it has no {reference}", Cause.ABSENT, writing=False)
        return manifest

    def read_digest(self, tag: str) -> str:
        return digest_of(self.require_manifest(tag))

    def read_labels(self, reference: str) -> dict[str, str]:
        config = json.loads(self.require_manifest(reference)).get("config")
        content = config and self.read(config["digest"])
        return (json.loads(content or b"{}").get("config") or {}).get("Labels") or {}

    def has_blob(self, digest: str) -> bool:
        return self._get(f"blobs/{digest}", "HEAD").status != 404

    def read(self, digest: str) -> bytes | None:
        """A small blob, if it is there."""
        if (reply := self._get(f"blobs/{digest}")).status == 404:
            return None
        if digest_of(reply.content) != digest:
            raise self._damaged(digest)
        return reply.content

    def download(self, digest: str, size: int, path: Path) -> None:
        def attempt() -> None:
            hashed = hashlib.sha256()
            with path.open("wb") as file:

                def sink(piece: bytes) -> None:
                    hashed.update(piece)
                    file.write(piece)
                    if file.tell() > size:
                        raise self._damaged(digest)

                self.request("GET", f"blobs/{digest}", sink=sink, required=True)
            if f"sha256:{hashed.hexdigest()}" != digest:
                raise self._damaged(digest)

        self.retry(attempt)

    def list_referrers(self, digest: str) -> list[dict[str, Any]]:
        """The descriptors of the manifests that refer to an image."""
        listed = self._ask_referrers_api(digest)
        return self._read_referrers_tag(digest) if listed is None else listed

    def tag(self, digest: str, tag: str) -> None:
        manifest = self.require_manifest(digest)
        self.write_tag(tag, lambda: manifest)

    def write_tag(self, tag: str, make: Callable[[], bytes]) -> bytes:
        """Put the manifest that `make` gives under the tag, and return it. Each try calls `make` again."""
        manifest = b""

        def attempt() -> None:
            nonlocal manifest
            self._put_manifest_once(manifest := make(), tag)

        try:
            self.retry(attempt)
        except RegistryError as error:
            # Registries have no common status or code for an immutable tag, so the tag itself is looked at.
            may_write = error.cause is Cause.OTHER or (error.cause is Cause.ROLE and bool(self._written))
            if not may_write or (present := self.read_manifest(tag)) is None:
                raise
            if present != manifest:  # Otherwise an earlier try arrived, and only its reply was lost.
                raise RegistryError(self.name, error.said, Cause.IMMUTABLE, writing=True) from None
        return manifest

    def put_manifest(self, manifest: bytes, tag: str | None = None) -> "Reply":
        return self.retry(lambda: self._put_manifest_once(manifest, tag))

    def _put_manifest_once(self, manifest: bytes, tag: str | None) -> "Reply":
        digest, kind = digest_of(manifest), json.loads(manifest).get("mediaType", MANIFEST)
        reply = self.request("PUT", f"manifests/{tag or digest}", manifest, {"Content-Type": kind})
        self._written.add(digest)
        self._manifests[digest] = manifest
        return reply

    def add_referrers(self, subject: str, manifests: Iterable[bytes]) -> None:
        """Where a registry has no referrers API, clients keep the list under a tag."""
        if self._ask_referrers_api(subject) is None:
            before = {entry["digest"]: entry for entry in self._read_referrers_tag(subject)}
            added = [
                descriptor(MANIFEST, each) | {"artifactType": json.loads(each)["artifactType"]}
                for each in manifests
            ]
            if new := {entry["digest"]: entry for entry in added if entry["digest"] not in before}:
                # A registry refuses a list that names a manifest which a cleanup policy has deleted.
                entries = [*(entry for digest, entry in before.items() if self.has(digest)), *new.values()]
                index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}
                self.put_manifest(canonical(index), subject.replace(":", "-"))

    def _ask_referrers_api(self, digest: str) -> list[dict[str, Any]] | None:
        try:
            pages = [page.json() for page in self._read_pages(f"referrers/{digest}")]
        except RegistryError as error:
            if error.cause is Cause.OTHER:  # some registries answer 400 or 406 in place of 404
                return None
            raise
        if not pages or "manifests" not in pages[0]:
            return None
        return [entry for page in pages for entry in page.get("manifests") or ()]

    def _read_referrers_tag(self, digest: str) -> list[dict[str, Any]]:
        return list(self._get(f"manifests/{digest.replace(':', '-')}").json().get("manifests") or ())

    def _read_pages(self, target: str) -> Iterator["Reply"]:
        seen = set()
        while target not in seen and (page := self._get(target)).status != 404:
            yield page
            seen.add(target)
            if link := re.match(r"<(.+?)>", page.headers.get("Link", "")):
                target = urljoin(page.url, link[1])

    def _get(self, target: str, method: str = "GET") -> "Reply":
        return self.retry(lambda: self.request(method, target, headers=_ACCEPT))

    def request(self, method: str, target: str, *more: Any, **options: Any) -> "Reply":
        options = {"limits": self.limits or Limits(), "pushing": self.pushing, **options}
        return self._session.request(method, target, *more, **options)

    def retry(self, work: Callable[[], T]) -> T:
        if self._outages:
            raise self._outages[0]
        try:
            return refusals.retry(work, self.limits or Limits())
        except RegistryError as error:
            if error.cause in (Cause.SILENT, Cause.TRANSIENT):
                self._outages.append(error)
            raise

    def _damaged(self, digest: str) -> RegistryError:
        said = f"what it sent for {digest[:19]} has another digest"
        return RegistryError(self.name, said, Cause.OTHER, writing=False)
