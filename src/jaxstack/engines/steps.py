"""The matrix's `run` steps, each run in the sandbox and kept as a layer."""

import json
from dataclasses import replace

from jaxstack.base import changes
from jaxstack.base.bytecode import SOURCE_TIME
from jaxstack.cache import Table, key_of
from jaxstack.errors import InputError, JaxstackError, redact
from jaxstack.host import process, progress
from jaxstack.oci.formats import LAYER_FORMAT
from jaxstack.oci.layer import Layer
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.spec import ImageSpec

MAX_LAYERS = 120
"""Docker and containerd stop near 127."""
_STEPS = Table("steps", Layer, lambda layer: [layer.digest], shared=True)


def run(store: Store, spec: ImageSpec, image: Image) -> Image:
    """The image after the spec's steps, and one more that updates its manifest and looks its user up."""
    if not spec.run and not spec.user:
        return image
    if (room := MAX_LAYERS - len(image.layers) - 1) < len(spec.run):
        raise InputError(
            f"{spec.name} has room for {room} `run` steps, as each is a layer. Join some with &&."
        )
    steps = [(["/bin/bash", "-eo", "pipefail", "-c", text], f"run: {redact(text)}") for text in spec.run]
    describe = ["/opt/venv/bin/python", "-IB", "/opt/jaxstack/describe.py", json.dumps(spec.facts)]
    steps.append(([*describe, *filter(None, [spec.user])], "describing the image"))
    for number, (command, comment) in enumerate(steps, start=1):
        # Each step's files are newer than the last one's, so Python and make notice an edited source.
        layer = _run_one(store, spec, image, command, comment, SOURCE_TIME + 60 * number)
        image = image.with_layers([layer])
    return image


def _run_one(
    store: Store, spec: ImageSpec, image: Image, command: list[str], comment: str, time: int
) -> Layer:
    folder, label = image.workdir, comment.strip().splitlines()[0][:100]

    def check(outcome: process.Outcome) -> None:
        if outcome.status:
            last = process.tail(outcome.stderr, 8)
            raise JaxstackError(f"{spec.name}: `{label}` exited with status {outcome.status}\n{last}".strip())

    def make() -> Layer:
        job = replace(changes.make_job(command, folder=folder), log=lambda line: progress.say(f"  | {line}"))
        with progress.step(label):
            return changes.capture(store, image, job, check, comment, spec.compression, time)

    below = [layer.diff_id for layer in image.layers]
    key = key_of(LAYER_FORMAT, spec.compression, changes.read_script(), below, image.env, folder, command)
    return store.get_or_make(_STEPS, key, make, lambda layer: layer.is_readable)
