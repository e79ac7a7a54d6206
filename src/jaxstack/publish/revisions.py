"""A stack's tags: STACK-revN, which is never overwritten, and STACK, which follows the highest of them."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from jaxstack.engines.build import Build
from jaxstack.errors import JaxstackError
from jaxstack.host import parallel
from jaxstack.oci import refusals
from jaxstack.oci.formats import digest_of
from jaxstack.oci.refusals import Cause, RegistryError
from jaxstack.oci.registry import Repository
from jaxstack.publish import claims, tags
from jaxstack.spec import INPUTS_LABEL

_RIVAL_WAITS = (0.1, 0.2, 0.4, 0.8, 1.5)
"""Seconds between looks for the rev of a machine that is publishing the same inputs."""
_MOST_CLAIMS = 50


@dataclass(frozen=True)
class Published:
    repository: str
    tag: str
    digest: str

    def __str__(self) -> str:
        return f"{self.repository}:{self.tag}@{self.digest}"


@dataclass(frozen=True)
class Pushed:
    rev: Published
    new: bool
    """Whether this push wrote the tag."""


class History:
    """What is known so far of one stack's revs. The list of tags may lag, so each is read by name."""

    def __init__(self, repository: Repository, stack: str) -> None:
        self.repository, self.stack = repository, stack
        self._numbers = tags.used_numbers(repository.list_tags(), stack)
        """Highest first. One has no rev if that was deleted, is about to be written, or never will be."""
        self._revs: dict[int, Published] = {}
        self._inputs: dict[str, str | None] = {}
        with parallel.Pool(1) as meanwhile:
            reads = [meanwhile.submit(self._read, number) for number in self._numbers[:1]]
            self._catch_up()
            for read in reads:
                read.result()

    def find_equivalent(self, build: Build) -> Published | None:
        """The newest rev if it stands for this build, or None if the build needs a new rev."""
        if not (newest := self._find_newest()) or newest.digest == build.image.digest:
            return newest
        if self._read_inputs(newest) != build.inputs:
            return None
        if not build.refreshed:
            return newest
        # Only Debian's packages differ. Publish that after --refresh-base only, and if no rev has the digest.
        with parallel.Pool(parallel.CONNECTIONS) as pool:
            revs = filter(None, pool.each(self._read, self._numbers))
        return newest if any(rev.digest == build.image.digest for rev in revs) else None

    def find_by_inputs(self, alternatives: Iterable[str]) -> Published:
        """The highest rev that has the first of these inputs that any rev has."""
        for inputs in alternatives:
            for rev in self._read_all():
                if self._read_inputs(rev) == inputs:
                    return rev
        raise self._lacking(f"{self.stack} built from today's inputs")

    def read_numbered(self, number: int) -> Published:
        if not (rev := self._read(number)):
            raise self._lacking(tags.rev(self.stack, number))
        return rev

    def mint(self, build: Build) -> Pushed:
        """Give an uploaded image the next free number, unless another machine has just published it."""
        for lost in range(_MOST_CLAIMS):
            self._wait_for_rival(build.inputs)
            if rev := self.find_equivalent(build):
                return Pushed(rev, new=False)
            if rev := self._take_next(build):
                return Pushed(rev, new=True)
            # Machines that go in step could all lose again.
            refusals.pause(random.uniform(0, min(0.05 * 2**lost, 2)))
            self._catch_up()
        raise JaxstackError(
            f"{self.stack} is not published: none of {_MOST_CLAIMS} claims to a rev held in "
            f"{self.repository.name}. Push again, straight to the registry if that is a mirror or a cache."
        )

    def move_tag(self, *, is_new: bool) -> None:
        """Point STACK at the highest rev. `is_new` says that it cannot be there already.

        Whoever writes looks for a higher rev afterwards, so the last writer leaves the highest.
        """
        present = None if is_new else self.repository.read_manifest(self.stack)
        digest = present and digest_of(present)
        while True:
            self._catch_up()
            if not (newest := self._find_newest()) or newest.digest == digest:
                return
            self.repository.tag(digest := newest.digest, self.stack)

    @property
    def _next(self) -> int:
        return max(self._numbers, default=0) + 1

    def _catch_up(self) -> None:
        """Numbers are claimed in order, so the first with neither a claim nor a rev is the next."""
        with parallel.Pool(3) as pool:
            for number in count(self._next):
                names = [name(self.stack, number) for name in (tags.claim, tags.closed_claim, tags.rev)]
                if not any(pool.each(self.repository.has, names)):
                    return
                self._numbers.insert(0, number)

    def _wait_for_rival(self, inputs: str) -> None:
        """So that one image, pushed twice at once, makes one rev. The rival may be dead, so not for long."""
        number = 0
        while number < self._next - 1:
            number = self._next - 1
            if self._read(number) or claims.read_inputs(self.repository, self.stack, number) != inputs:
                return
            for seconds in _RIVAL_WAITS:
                refusals.pause(seconds * random.uniform(1, 1.5))
                if self._read(number):
                    break
            self._catch_up()

    def _take_next(self, build: Build) -> Published | None:
        self._numbers.insert(0, number := self._next)
        if not claims.take(self.repository, self.stack, number, build.inputs):
            return None
        rev = Published(self.repository.name, tags.rev(self.stack, number), build.image.digest)
        try:
            self.repository.tag(rev.digest, rev.tag)
        except RegistryError as error:
            if error.cause is Cause.IMMUTABLE:  # jaxstack 0.3.0 has written it, with no claim.
                return None
            raise
        return self._revs.setdefault(number, rev)

    def _find_newest(self) -> Published | None:
        return next(self._read_all(), None)

    def _read_all(self) -> Iterator[Published]:
        return filter(None, map(self._read, self._numbers))

    def _read(self, number: int) -> Published | None:
        tag = tags.rev(self.stack, number)
        if number not in self._revs and (manifest := self.repository.read_manifest(tag)):
            self._revs[number] = Published(self.repository.name, tag, digest_of(manifest))
        return self._revs.get(number)

    def _read_inputs(self, rev: Published) -> str | None:
        if rev.digest not in self._inputs:
            self._inputs[rev.digest] = self.repository.read_labels(rev.digest).get(INPUTS_LABEL)
        return self._inputs[rev.digest]

    def _lacking(self, what: str) -> JaxstackError:
        newest = next(filter(self._read, self._numbers), None)
        other = f", or choose a rev with --rev (the newest is {newest})" if newest else ""
        return JaxstackError(
            f"{self.repository.name} holds no {what}. If it is in another repository, name that with "
            f"--registry. Otherwise run `jaxstack build {self.stack}` and "
            f"`jaxstack push {self.stack} --registry {self.repository.name}`{other}."
        )
