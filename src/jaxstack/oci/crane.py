"""Images named by any reference, and logins, through crane."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jaxstack import conda
from jaxstack.cache import Cache
from jaxstack.cache.records import Text
from jaxstack.errors import JaxstackError
from jaxstack.host import parallel, process
from jaxstack.oci import refusals
from jaxstack.oci.layout import blob_name
from jaxstack.oci.model import GZIP, TAR, ZSTD, Image, Layer
from jaxstack.oci.refusals import RegistryError
from jaxstack.oci.store import Store


@dataclass(frozen=True)
class Crane:
    cache: Cache

    @cached_property
    def _program(self) -> Path:
        return conda.tool(self.cache, "crane")

    def run(self, command: str, reference: str, *options: str) -> str:
        line: list[str | Path] = [self._program, command, reference, *options]
        return self._retrying(reference, lambda: process.capture(line, timeout=refusals.SILENCE_SECONDS))

    def log_in(self, host: str, username: str, password: str) -> None:
        """Stores the login without trying it."""
        arguments = ["auth", "login", host, f"--username={username}", "--password-stdin"]
        process.capture([self._program, *arguments], stdin=os.fsencode(password)).check("storing the login")

    def digest(self, reference: str) -> str:
        return self.run("digest", reference).strip()

    def pull(self, reference: str, platform: str) -> Image:
        """Fetch one platform's image into the store."""
        store = Store(self.cache)
        with self.cache.scratch() as folder:
            arguments = ["pull", reference, str(folder), "--format=oci", f"--platform={platform}"]
            self._retrying(reference, lambda: self._while_growing(arguments, folder))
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
        image = Image(Text(config), tuple(layers))
        if f"linux/{image.arch}" != platform:
            raise JaxstackError(f"{reference} is an image for linux/{image.arch}, not {platform}.")
        return image

    def _retrying(self, reference: str, attempt: Callable[[], process.Outcome]) -> str:
        def once() -> str:
            if (outcome := attempt()).status is None:
                raise refusals.silence(reference, writing=False)
            if outcome.status:
                raise RegistryError(reference, outcome.stderr, writing=False)
            return outcome.stdout

        return refusals.retrying(once)

    def _while_growing(self, arguments: Sequence[str], folder: Path) -> process.Outcome:
        """crane has no time limit, so it is stopped when nothing has arrived in `folder` for a while."""
        with self.cache.scratch() as scratch, (scratch / "log").open("wb") as log:
            with process.started([self._program, *arguments], stdout=log, stderr=log) as child:
                size, grown = 0, time.monotonic()
                while child.poll() is None and time.monotonic() - grown < refusals.SILENCE_SECONDS:
                    parallel.checkpoint()
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(0.2)
                    with suppress(FileNotFoundError):  # crane renames a blob when it is complete
                        if (now := sum(path.stat().st_size for path in folder.rglob("*"))) != size:
                            size, grown = now, time.monotonic()
                status = child.poll()
            return process.Outcome(status, "", (scratch / "log").read_text(errors="replace"))
