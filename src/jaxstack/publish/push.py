"""Build and Report -> registry. Tags come last: blobs, manifest, attachments, rev, moving tag."""

from dataclasses import dataclass

from jax_doctor.results import Report
from jaxstack.cache import key_of
from jaxstack.engines.build import Build
from jaxstack.host import progress
from jaxstack.oci.model import Image, canonical
from jaxstack.oci.refusals import Cause, RegistryError
from jaxstack.oci.registry import Artifact, Repository
from jaxstack.oci.store import Store
from jaxstack.publish import provenance, revisions, sbom
from jaxstack.publish.revisions import History, Published
from jaxstack.publish.signing import Signer

REPORT_TYPE = "application/vnd.jaxstack.report.v1+json"


@dataclass(frozen=True)
class Pushed:
    rev: Published
    new: bool
    """Whether this push made the rev."""


@dataclass(frozen=True)
class Publisher:
    store: Store
    repository: Repository
    moving_tags: bool = True
    signer: Signer | None = None

    def push(self, build: Build, report: Report) -> Pushed:
        name = build.stack.name
        with self.store.cache.making(key_of("push", self.repository.name, name)):
            history = self._first_look(build, report)
            if rev := history.standing_for(build):
                self._keep(build, rev)
                pushed = Pushed(rev, new=False)
            else:
                self._upload(build, report)
                pushed = self._mint(build, history)
            if self.moving_tags:
                self._move(history, pushed)
        return pushed

    def push_base(self, image: Image) -> Published:
        """Its tag is made of its digest, and keeps it from being cleared away as untagged."""
        base = Published(self.repository.name, f"base-{image.digest[7:19]}", image.digest)
        with progress.step(f"pushing {base.tag}", image.size):
            self.repository.upload(image)
        self._sign(image)
        if not self.repository.has(base.tag):
            self.repository.tag(base.digest, base.tag)
        return base

    def _first_look(self, build: Build, report: Report) -> History:
        try:
            return revisions.history(self.repository, build.stack.name)
        except RegistryError as error:
            if error.cause not in (Cause.LOGIN, Cause.ROLE):
                raise
        # A registry may refuse to say that a repository does not exist yet. An upload makes it, or else
        # tells which permission is missing.
        self._upload(build, report)
        return revisions.history(self.repository, build.stack.name)

    def _keep(self, build: Build, rev: Published) -> None:
        name, image = build.stack.name, build.image
        if rev.digest == image.digest:
            progress.say(f"{name}: already published as {rev.tag}")
            self._sign(image)
            return
        progress.say(
            f"{name}: {rev.tag} has the same inputs and stays; this build ({image.digest[:19]}) is neither "
            "pushed nor signed. For a rev with today's Debian packages, build with --refresh-base."
        )

    def _upload(self, build: Build, report: Report) -> None:
        with progress.step(f"pushing {build.stack.name}", build.image.size):
            self.repository.upload(build.image, self._attachments(build, report))
        self._sign(build.image)

    def _attachments(self, build: Build, report: Report) -> list[Artifact]:
        checks = Artifact(REPORT_TYPE, "report.json", canonical(report.to_dict()))
        return [sbom.of(self.store, build), provenance.of(build), checks]

    def _sign(self, image: Image) -> None:
        if self.signer:
            self.signer.sign(f"{self.repository.name}@{image.digest}")

    def _mint(self, build: Build, before: History) -> Pushed:
        """Registries cannot reserve a tag, so the number is chosen at the last moment."""
        now = before.caught_up()
        if now != before and (rev := now.standing_for(build)):
            self._keep(build, rev)
            return Pushed(rev, new=False)
        try:
            self.repository.tag(build.image.digest, now.next_tag)
        except RegistryError:
            if not self.repository.has(now.next_tag):
                raise
            return self._mint(build, now)
        return Pushed(Published(self.repository.name, now.next_tag, build.image.digest), new=True)

    def _move(self, history: History, pushed: Pushed) -> None:
        digest = pushed.rev.digest
        if pushed.new or not history.has_moving_tag or self.repository.digest(history.stack) != digest:
            self.repository.tag(digest, history.stack)
