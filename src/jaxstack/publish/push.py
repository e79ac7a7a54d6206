"""Build and Report -> registry. Tags come last: blobs, manifest, attachments, claim, rev, moving tag."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from jax_doctor.results import Report
from jaxstack.cache import key_of, tracing
from jaxstack.engines.build import Build
from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import parallel, progress
from jaxstack.oci.formats import canonical, digest_of
from jaxstack.oci.layer import Layer, listening
from jaxstack.oci.model import Image
from jaxstack.oci.refusals import Cause, RegistryError
from jaxstack.oci.store import Store
from jaxstack.oci.upload import Artifact, Uploader
from jaxstack.publish import marks, packs, provenance, sbom, tags
from jaxstack.publish.packs import REPORT_TYPE
from jaxstack.publish.revisions import History, Published, Pushed

if TYPE_CHECKING:
    from jaxstack.publish.signing import Signer


@dataclass(frozen=True)
class Admitted:
    """A build that may be published."""

    build: Build
    report: Report
    records: Collection[str]
    """The cache's records of the two, each as TABLE/KEY."""


class Publisher:
    def __init__(
        self, store: Store, name: str, moving_tags: bool = True, signer: "Signer | None" = None
    ) -> None:
        self.store, self.moving_tags, self.signer = store, moving_tags, signer
        self.repository = store.connect(name, pushing=True)
        self._uploader = Uploader(self.repository)

    @contextmanager
    def sending_early(self) -> Iterator[None]:
        """Upload the layers that the block announces. That writes no manifest, so it publishes nothing."""
        announced: set[str] = set()
        failures: list[JaxstackError] = []

        def send(layer: Layer) -> None:
            try:
                if not failures:
                    self._uploader.send(layer)
            except JaxstackError as error:  # The push that follows meets it again, and reports it.
                failures.append(error)

        def hear(layer: Layer) -> None:
            if layer.digest not in announced:
                announced.add(layer.digest)
                pool.submit(send, layer)

        with parallel.Pool(parallel.CONNECTIONS) as pool, listening(hear):
            yield

    def push(self, admitted: Admitted) -> Pushed:
        build = admitted.build
        with self.store.making(key_of("push", self.repository.name, build.stack.name)):
            history = self._read_history(admitted)
            if rev := history.find_equivalent(build):
                pushed = Pushed(rev, new=False)
            else:
                self._upload(admitted)
                pushed = history.mint(build)
            if not pushed.new:
                self._keep(admitted, pushed.rev)
            if self.moving_tags:
                history.move_tag(is_new=pushed.new)
        return pushed

    def push_aside(self, admitted: Admitted, tag: str | None) -> Pushed:
        """Under this tag alone, or with None as an experiment. Deleting it leaves every other tag's image."""
        image = marks.add(admitted.build.image, tag)
        if tag and self.repository.has(tag) and tags.used_numbers(self.repository.list_tags(), tag):
            raise InputError(
                f"`{tag}` is the moving tag of a stack in {self.repository.name}. Choose another."
            )
        tag = tag or tags.experiment(admitted.build.stack.name, image.digest)
        self._upload(replace(admitted, build=replace(admitted.build, image=image)))
        if new := self.repository.read_manifest(tag) != image.manifest:
            self.repository.tag(image.digest, tag)
        return Pushed(Published(self.repository.name, tag, image.digest), new)

    def push_base(self, image: Image) -> Published:
        """Its tag is made of its digest, and keeps it from being deleted as untagged."""
        base = Published(self.repository.name, tags.base(image.digest), image.digest)
        with progress.step(f"pushing {base.tag}", image.size):
            self._uploader.upload(image)
        self._sign(image.digest)
        if not self.repository.has(base.tag):
            self.repository.tag(base.digest, base.tag)
        return base

    def _read_history(self, admitted: Admitted) -> History:
        try:
            return History(self.repository, admitted.build.stack.name)
        except RegistryError as error:
            if error.cause not in (Cause.LOGIN, Cause.ROLE):
                raise
        # A registry may refuse to say that a repository does not exist yet. An upload makes it, or else
        # tells which permission is missing.
        self._upload(admitted)
        return History(self.repository, admitted.build.stack.name)

    def _keep(self, admitted: Admitted, rev: Published) -> None:
        name, image = admitted.build.stack.name, admitted.build.image
        if rev.digest != image.digest:
            progress.say(
                f"{name}: {rev.tag} has the same inputs and stays; this build ({image.digest[:19]}) is "
                "neither pushed nor signed. For a rev with today's Debian packages, build with "
                "--refresh-base."
            )
            return
        progress.say(f"{name}: already published as {rev.tag}")
        unsigned = self.signer and not self.signer.has_signed(f"{self.repository.name}@{image.digest}")
        if unsigned or not self._is_complete(image):
            self._upload(admitted)

    def _is_complete(self, image: Image) -> bool:
        """False if a cleanup policy has deleted one of a published image's blobs or attachments."""
        repository, kinds = self.repository, {sbom.MEDIA_TYPE, provenance.MEDIA_TYPE, REPORT_TYPE}
        listed = [
            each for each in repository.list_referrers(image.digest) if each.get("artifactType") in kinds
        ]
        with parallel.Pool(parallel.CONNECTIONS) as pool:
            blobs = pool.each(repository.has_blob, [*image.blobs, digest_of(image.config)])
            attached = pool.each(
                lambda entry: repository.has(entry["digest"]) and entry["artifactType"], listed
            )
        return all(blobs) and kinds.issubset(attached)

    def _upload(self, admitted: Admitted) -> None:
        build, image = admitted.build, admitted.build.image
        with progress.step(f"pushing {build.stack.name}", image.size):
            with tracing() as trace:
                components = sbom.make(self.store, build)
            records = packs.make(self.store, image, {*admitted.records, *trace.uses})
            checks = Artifact(REPORT_TYPE, "report.json", canonical(admitted.report.to_dict()), records)
            self._uploader.upload(image, [components, provenance.make(build), checks])
        # The image comes last, so that its signature shows that the records have theirs.
        self._sign(digest_of(checks.manifest(image)))
        self._sign(image.digest)

    def _sign(self, digest: str) -> None:
        if self.signer:
            self.signer.sign(f"{self.repository.name}@{digest}")
