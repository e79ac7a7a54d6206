"""Several publishers on a registry in memory, whose requests arrive in an order that a seed decides."""

import json
import random
import threading
from contextlib import nullcontext
from types import SimpleNamespace

from jaxstack.oci.formats import canonical, digest_of
from jaxstack.oci.model import Image
from jaxstack.oci.refusals import Cause, RegistryError
from jaxstack.oci.registry import Repository
from jaxstack.oci.replies import Reply
from jaxstack.publish.push import Publisher
from jaxstack.spec import INPUTS_LABEL

STACK, NAME = "jax1.0.0-cpu", "registry.test/app"


class Killed(BaseException):
    pass


class _Publisher(Publisher):
    """Blobs and attachments have no part in the race."""

    def _upload(self, admitted):
        self.repository.sessions[NAME].hold(admitted.build.image)

    def _keep(self, admitted, rev):
        pass


class InlinePool(nullcontext):
    """Each machine is one thread, so that the seed alone decides the order."""

    def __init__(self, workers):
        super().__init__(self)

    def each(self, work, items):
        return [work(item) for item in items]

    def submit(self, work, *arguments):
        result = work(*arguments)
        return SimpleNamespace(result=lambda: result)


def make_image(inputs):
    return Image.empty("amd64").with_settings({}, {INPUTS_LABEL: inputs})


class World:
    """It stands in for every machine's session. One machine runs at a time, up to its next request."""

    bursts = (1, 1, 1, 1, 2, 3, 40)
    """How many requests a machine makes in a row. A long burst is a stall of all the others."""

    def __init__(self, seed, *, immutable=False, lagging=False, faults=False):
        self.dice, self.immutable, self.lagging, self.faults = random.Random(seed), immutable, lagging, faults
        self.content, self.tags, self.listed = {}, {}, set()
        self.writes = []
        """Each tag that was written, with its digest."""
        self.late = []
        """Writes that their senders saw fail, and that are still on their way."""
        self.killed = False
        self._turns, self._waiting = {}, threading.Semaphore(0)

    def hold(self, image):
        self.content |= {image.digest: image.manifest, digest_of(image.config): image.config}

    def delete(self, digest):
        self.tags = {tag: named for tag, named in self.tags.items() if named != digest}

    def push(self, inputs):
        """Push an image of each of these inputs at once. Gives what each machine that survived printed."""
        printed, errors = [], []

        def run(image):
            repository = Repository(NAME, sessions={NAME: self})
            store = SimpleNamespace(making=lambda key: nullcontext(), connect=lambda *_, **__: repository)
            build = SimpleNamespace(
                stack=SimpleNamespace(name=STACK),
                image=image,
                inputs=image.labels[INPUTS_LABEL],
                refreshed=False,
            )
            try:
                self.pause()
                publisher = _Publisher(store, NAME, not self.immutable)
                printed.append((image, publisher.push(SimpleNamespace(build=build)).rev))
            except Killed:
                self.killed = True
            except Exception as error:
                errors.append(error)
            finally:
                del self._turns[threading.current_thread()]
                self._waiting.release()

        for each in inputs:
            machine = threading.Thread(target=run, args=(make_image(each),), daemon=True)
            self._turns[machine] = threading.Semaphore(0)
            machine.start()
            self._waiting.acquire()
        self._take_turns()
        assert errors == []
        return printed

    def _take_turns(self):
        while self._turns:
            machine = self.dice.choice(list(self._turns))
            for _ in range(self.dice.choice(self.bursts)):
                if self.late and self.dice.random() < 0.2:
                    self._write(*self.late.pop(0))
                if machine in self._turns:
                    self._turns[machine].release()
                    self._waiting.acquire()
        self.late.clear()

    def sleep(self, seconds):
        """As if a request took a tenth of a second."""
        for _ in range(round(10 * seconds)):
            self.pause()

    def pause(self):
        if turn := self._turns.get(threading.current_thread()):
            self._waiting.release()
            turn.acquire()

    def request(self, method, target, body=None, headers=None, **options):
        self.pause()
        name = target.partition("/")[2]
        if self.faults and self.dice.random() < 0.01:
            raise Killed
        if method == "PUT":
            return self._put(name, body)
        if target.startswith("tags/"):
            if not self.lagging or self.dice.random() < 0.2:
                self.listed = set(self.tags)
            return Reply(target, 200, {}, canonical({"tags": sorted(self.listed)}))
        found = self.content.get(self.tags.get(name, name))
        return Reply(target, 200 if found else 404, {}, found or b"")

    def _put(self, tag, manifest):
        if self.faults and self.dice.random() < 0.1:
            # Nothing can mend a moving tag that is written after its writer has ended.
            if tag != STACK and self.dice.random() < 0.7:
                self.late.append((tag, manifest))
            else:
                self._write(tag, manifest)
            raise RegistryError(NAME, "gateway timeout", Cause.TRANSIENT, writing=True)
        if not self._write(tag, manifest):
            raise RegistryError(NAME, "the tag exists", Cause.OTHER, writing=True)
        return Reply(tag, 201, {}, b"")

    def _write(self, tag, manifest):
        assert json.loads(manifest)["schemaVersion"] == 2
        if self.immutable and tag in self.tags:
            return False
        self.content[digest := digest_of(manifest)] = manifest
        self.tags[tag] = digest
        self.writes.append((tag, digest))
        return True
