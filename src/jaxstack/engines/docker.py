"""The Docker engine: builds the rendered Dockerfile, then brings the result into the cache."""

import gzip
import json
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from jaxstack.base.model import Base
from jaxstack.engines import direct, layouts
from jaxstack.errors import InputError, JaxstackError, redact
from jaxstack.host import parallel, progress
from jaxstack.oci.formats import canonical
from jaxstack.oci.layer import Layer
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.oci.writer import compress_tar
from jaxstack.runtime import docker
from jaxstack.source import files
from jaxstack.source.files import File
from jaxstack.spec import INPUTS_LABEL, ImageSpec, render
from jaxstack.wheels import sourcebuild
from jaxstack.wheels.supply import Supply

if TYPE_CHECKING:
    from docker import DockerClient


def build(spec: ImageSpec, base: Base, store: Store) -> Image:
    if spec.installed is not None:
        raise InputError(f"{spec.name} is on a published stack, which only the direct engine can build on.")
    dockerfile = render.make_dockerfile(spec, spec.name)
    with docker.daemon() as client, store.scratch() as scratch:
        context = [
            File("Dockerfile", dockerfile.encode()),
            File("requirements.txt", spec.lock.bare().encode()),
        ]
        for name, content in render.list_staged(spec).items():
            with (scratch / name).open("wb") as file:
                files.write_tar(content, file)
            context.append(File(name, scratch / name))
        if spec.needs_docker or spec.run:
            start = direct.install(spec, base, store)
        else:
            start = direct.add_system(spec, base, store).image
            context += fetch_wheels(Supply(store, spec))
        # Only for its errors: ADD too would replace a folder with a file.
        layouts.read(store, spec, base, start).place(spec.copied)
        with (scratch / "context").open("w+b") as archive:
            files.write_tar([*spec.context, *context], archive)
            archive.seek(0)
            built = _run(client, archive, docker.ensure_loaded(client, start), spec)
        with progress.step("reading the image from Docker"):
            image = _save(client, store, built, start, spec.compression, scratch / "saved")
        client.api.tag(built, docker.REPOSITORY, docker.name_of(image).partition(":")[2])
    return image


def fetch_wheels(supply: Supply) -> Iterator[File]:
    """The wheels, and wheels.txt, which lists them with their hashes."""
    wheels = sourcebuild.obtain_wheels(supply, supply.spec.lock.pins.values())
    with (
        progress.step(
            f"fetching {len(wheels)} wheels", sum(wheel.artifact.size for wheel in wheels)
        ) as advance,
        parallel.Pool(parallel.CONNECTIONS) as pool,
    ):
        paths = pool.each(lambda wheel: supply.fetch(wheel, advance), wheels)
    yield from (File(path.name, path) for path in paths)
    lines = [f"{wheel.pin.name}=={wheel.version} --hash=sha256:{wheel.artifact.sha256}" for wheel in wheels]
    yield File("wheels.txt", "\n".join(["--no-index", "--find-links .", *lines, ""]).encode())


def _run(client: "DockerClient", context: IO[bytes], base: str, spec: ImageSpec) -> str:
    """Build, passing Docker's log on, and return the image's ID."""
    log: Iterable[dict[str, object]] = client.api.build(
        fileobj=context,
        custom_context=True,
        buildargs={"BASE": base},
        labels={INPUTS_LABEL: spec.inputs},
        platform=str(spec.platform),
        network_mode=docker.choose_network(client),
        rm=True,
        forcerm=True,
        decode=True,
    )
    built = ""
    for message in log:
        if "error" in message:
            raise JaxstackError(f"Docker could not build {spec.name}: {message['error']}")
        if isinstance(result := message.get("aux"), dict):
            built = result.get("ID", built)
        for line in str(message.get("stream", "")).splitlines():
            if line.strip():
                progress.say(f"  | {line[:200]}")
    return built


def _save(
    client: "DockerClient", store: Store, built: str, start: Image, compression: str, path: Path
) -> Image:
    """The layers that Docker was given keep their blobs, so they stay shared with other images."""
    with path.open("wb") as file:
        file.writelines(client.api.get_image(built))

    @contextmanager
    def member(name: str) -> Iterator[Any]:
        with tarfile.open(path) as archive:
            yield archive.extractfile(name)

    with member("manifest.json") as listing:
        (manifest,) = json.load(listing)
    with member(manifest["Config"]) as content:
        config = json.load(content)
    for entry in config.get("history", ()):  # Docker records each step's text.
        entry["created_by"] = redact(entry.get("created_by", ""))
    diff_ids = config["rootfs"]["diff_ids"]
    known = {layer.diff_id: layer for layer in start.layers}

    def layer(entry: tuple[str, str]) -> Layer:
        name, diff_id = entry
        if diff_id in known:
            return known[diff_id]
        with member(name) as content:
            # Docker's containerd store saves layers compressed; its classic store saves them plain.
            plain: Any = gzip.GzipFile(fileobj=content) if content.peek(2)[:2] == b"\x1f\x8b" else content
            return compress_tar(store, compression, plain)

    with parallel.Pool(parallel.CORES) as pool:
        return Image(
            canonical(config), tuple(pool.each(layer, zip(manifest["Layers"], diff_ids, strict=True)))
        )
