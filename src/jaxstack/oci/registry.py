"""Registries, through crane, which reads Docker's credential settings."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jaxstack import conda
from jaxstack.cache import Cache
from jaxstack.errors import CorruptCacheError, JaxstackError
from jaxstack.host import parallel, process, progress
from jaxstack.oci import layout
from jaxstack.oci.layout import blob_name
from jaxstack.oci.model import GZIP, MANIFEST, TAR, ZSTD, Image, Layer, canonical, descriptor, digest_of
from jaxstack.oci.refusals import WAITS, Cause, RegistryError
from jaxstack.oci.store import Store

_EMPTY = b"{}"
_WRITING = ("auth", "edit", "push", "tag")
_MOVING_LAYERS = ("pull", "push")
ANSWER_SECONDS = 120
"""crane has no time limit of its own, and would wait for ever on a registry that stays silent."""


@dataclass(frozen=True)
class Artifact:
    """A document that refers to an image."""

    media_type: str
    filename: str
    content: bytes

    def manifest(self, subject: Image) -> bytes:
        title = {"annotations": {"org.opencontainers.image.title": self.filename}}
        return canonical(
            {
                "schemaVersion": 2,
                "mediaType": MANIFEST,
                "artifactType": self.media_type,
                "config": descriptor("application/vnd.oci.empty.v1+json", _EMPTY),
                "layers": [descriptor(self.media_type, self.content) | title],
                "subject": descriptor(MANIFEST, subject.manifest),
            }
        )


@dataclass(frozen=True)
class Crane:
    cache: Cache

    @cached_property
    def _program(self) -> Path:
        return conda.tool(self.cache, "crane")

    def run(self, *arguments: str) -> str:
        return self.converse(arguments).stdout

    def converse(self, arguments: Sequence[str], stdin: bytes = b"") -> process.Outcome:
        """crane tries each request three times; this goes on from there."""
        reference = next((each for each in arguments[1:] if _is_reference(each)), "the registry")
        limit = None if arguments[0] in _MOVING_LAYERS else ANSWER_SECONDS
        tries: Counter[Cause] = Counter()
        arrived: set[str] = set()
        while True:
            outcome = process.capture([self._program, *arguments], stdin=stdin, timeout=limit)
            if outcome.status == 0:
                return outcome
            if outcome.status is None:
                raise JaxstackError(
                    f"{reference} gave no answer in {limit} s. Check the network and HTTPS_PROXY."
                )
            log = outcome.stderr
            error = RegistryError(reference, log, writing=arguments[0] in _WRITING)
            # An upload that outlasts several tokens, or a poor connection, goes on while it gains ground.
            if new := {line.split()[-1] for line in log.splitlines() if "pushed blob:" in line} - arrived:
                arrived |= new
                tries.clear()
            if not (waits := WAITS.get(error.cause, ())[tries[error.cause] :]):
                raise error
            tries[error.cause] += 1
            _wait(waits[0], reference)

    def digest(self, reference: str) -> str:
        return self.run("digest", reference).strip()

    def pull(self, reference: str, platform: str) -> Image:
        """Fetch one platform's image into the store."""
        store = Store(self.cache)
        with self.cache.scratch() as folder:
            self.run("pull", reference, str(folder), "--format=oci", f"--platform={platform}")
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


@dataclass(frozen=True)
class Repository:
    """One repository of a registry. Content goes in by digest, and only `tag` gives it a name."""

    crane: Crane
    name: str

    @property
    def host(self) -> str:
        return self.name.partition("/")[0]

    def log_in(self, username: str, password: str) -> None:
        """Stores the login without trying it."""
        arguments = ["auth", "login", self.host, f"--username={username}", "--password-stdin"]
        self.crane.converse(arguments, os.fsencode(password))

    def tags(self) -> list[str]:
        return self._if_present("ls", self.name).split()

    def has(self, tag: str) -> bool:
        return bool(self._if_present("digest", f"{self.name}:{tag}"))

    def digest(self, tag: str) -> str:
        return self.crane.digest(f"{self.name}:{tag}")

    def labels(self, tag: str) -> dict[str, str]:
        return Image(self.crane.run("config", f"{self.name}:{tag}").encode()).labels

    def tag(self, digest: str, tag: str) -> None:
        self.crane.run("tag", f"{self.name}@{digest}", tag)

    def upload(self, image: Image) -> None:
        """Send the blobs that are missing, then the manifest."""
        store = Store(self.crane.cache)
        try:
            self._send(image.manifest, [image.config], image.layers)
        except FileNotFoundError:
            _check(store, image.layers)
            raise
        except RegistryError as error:
            # A registry hashes what it is sent, so the cache's blobs are hashed here only once it objects.
            if error.cause in (Cause.DAMAGED, Cause.OTHER):
                _check(store, image.layers)
            raise

    def attach(self, image: Image, artifact: Artifact) -> None:
        """One at a time: where a registry has no referrers API, crane rewrites a list under a tag."""
        manifest = artifact.manifest(image)
        if "existing manifest" in self._send(manifest, [_EMPTY, artifact.content]):
            # An earlier push may have ended before it wrote that list. Putting the manifest again writes it.
            self.crane.converse(["edit", "manifest", f"{self.name}@{digest_of(manifest)}"], manifest)

    def _if_present(self, *arguments: str) -> str:
        try:
            return self.crane.run(*arguments)
        except RegistryError as error:
            if error.cause is Cause.ABSENT:
                return ""
            raise

    def _send(self, manifest: bytes, blobs: Iterable[bytes], layers: Iterable[Layer] = ()) -> str:
        with self.crane.cache.scratch() as folder:
            layout.link(Store(self.crane.cache), folder, manifest, blobs, layers)
            return self.crane.converse(["push", str(folder), f"{self.name}@{digest_of(manifest)}"]).stderr


def _check(store: Store, layers: Sequence[Layer]) -> None:
    try:
        with parallel.Pool(parallel.CORES) as pool:
            pool.each(store.verify, layers)
    except FileNotFoundError:
        raise CorruptCacheError("another reader found a cached layer damaged, and removed it.") from None


def _is_reference(argument: str) -> bool:
    return argument not in ("login", "manifest") and not argument.startswith(("-", "/"))


def _wait(seconds: int, reference: str) -> None:
    if seconds:
        progress.say(f"  {reference.partition('/')[0]} is failing; trying again in {seconds} s")
    for _ in range(10 * seconds):
        parallel.checkpoint()
        time.sleep(0.1)
