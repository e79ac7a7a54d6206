"""What `diff` and `bisect` are given: a stack, a lock file or a published image."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from jaxstack import parallel, progress
from jaxstack.cache import key_of
from jaxstack.devices import DEVICES
from jaxstack.errors import InputError
from jaxstack.image.metadata import MANIFEST
from jaxstack.index.client import File, Index
from jaxstack.lock import format, projectfiles
from jaxstack.lock.format import Lock, Pin
from jaxstack.matrix import Stack
from jaxstack.oci import scan
from jaxstack.oci.model import Image
from jaxstack.oci.registry import Crane
from jaxstack.project import Project, mending
from jaxstack.upkeep import trials

_REFERENCE = re.compile(r"(localhost|\w[\w-]*(\.[\w-]+)+|\w[\w.-]*:\d+)/[\w./:@-]+(?<!\.txt)")


@dataclass(frozen=True)
class Subject:
    name: str
    lock: Lock
    like: Stack
    """The stack, or the one whose settings a lock file's image gets."""
    is_stack: bool = False
    published: Image | None = None


def pair(project: Project, first: str, second: str, python: str | None = None) -> tuple[Subject, Subject]:
    """A lock file beside a stack gets that stack's settings, so that only the packages differ."""
    stacks = {name: project.matrix.one(name) for name in (first, second) if names_a_stack(name)}

    def find(name: str) -> Subject:
        beside = next(iter(stacks.values()), None)
        if name in stacks:
            return Subject(
                stacks[name].name, project.locker.ensure(stacks[name]), stacks[name], is_stack=True
            )
        if Path(name).is_file():
            return _of_file(project, Path(name), beside, python)
        if _REFERENCE.fullmatch(name):
            return _of_reference(project, name, beside or project.matrix.select([])[0])
        raise InputError(f"{name}: no such lock file. A published image is named HOST/REPOSITORY:TAG.")

    return find(first), find(second)


def names_a_stack(name: str) -> bool:
    return not (Path(name).is_file() or "/" in name or name.endswith((".txt", ".lock")))


def _read(path: Path) -> Lock:
    """Options such as --index-url are passed over."""
    advice = "A lock file has lines such as jax==0.7.0."
    text = projectfiles.text_of(path)
    lines = ["" if line.startswith(("--", "-i ", "-f ")) else line for line in text.splitlines()]
    if not (lock := format.parse("\n".join(lines), str(path), advice)).pins:
        raise InputError(f"{path} pins no package. {advice}")
    return lock


def _of_file(project: Project, path: Path, beside: Stack | None, python: str | None) -> Subject:
    lock = _read(path)
    if not beside:
        device = next(
            (each for each in DEVICES.values() if set(each.plugins) & set(lock.pins)), DEVICES["cpu"]
        )
        plain = [stack for stack in project.matrix.select([]) if not stack.workload]
        jax = lock.pins["jax"].version if "jax" in lock.pins else ""
        nearest = max(plain, key=lambda stack: (stack.device == device, stack.jax == jax))
        beside = replace(nearest, device=device)
    return Subject(str(path), lock, replace(beside, python=python or beside.python))


def _of_reference(project: Project, reference: str, like: Stack) -> Subject:
    crane = Crane(project.cache)
    digest = crane.digest(reference)
    key = key_of(digest, str(like.platform))
    known = [build.image for stack in project.matrix.select([]) if (build := project.built(stack))]
    image = next((each for each in known if each.digest == digest), None)
    if not image and (record := project.cache.recall("pulled", key)):
        image = Image.from_record(record)
    if not (image and project.store.has(image.layers)):
        with progress.step(f"pulling {reference}"):
            image = crane.pull(f"{reference.partition('@')[0]}@{digest}", str(like.platform))
        project.cache.remember("pulled", key, image.to_record())
    manifest = manifest_of(project, image, reference)
    pins = format.by_name(Pin(name, version) for name, version in manifest["packages"].items())
    like = replace(like, device=DEVICES.get(manifest["device"], like.device), python=manifest["python"])
    return Subject(reference, Lock(pins), like, published=image)


def manifest_of(project: Project, image: Image, name: str) -> dict[str, Any]:
    if not (found := scan.read(project.store, image.layers, [MANIFEST])):
        raise InputError(f"{name} has no /{MANIFEST}, so jaxstack did not build it. Give its `pip freeze`.")
    return dict(json.loads(found[MANIFEST]))


def image_of(project: Project, subject: Subject) -> Image:
    if subject.published:
        return subject.published
    if subject.is_stack:
        return mending(lambda: project.build(subject.like)).image
    index = project.locker.downloads(subject.like).index
    progress.say(f"{subject.name}: building with the settings of {subject.like.name}")
    with trials.quietly():
        return trials.build_pins(project, subject.like, hashed(index, subject)).image


def files_of(index: Index, pin: Pin) -> list[File]:
    return [] if pin.url else [file for file in index.files(pin.name) if file.version == Version(pin.version)]


def with_hashes(index: Index, pin: Pin) -> Pin:
    """A pin that came without hashes gets the index's."""
    if pin.hashes or pin.url:
        return pin
    if not (hashes := sorted({file.sha256 for file in files_of(index, pin) if file.sha256})):
        raise InputError(f"the package index has no {pin.requirement}. Mend that line of the lock file.")
    return replace(pin, hashes=tuple(hashes))


def hashed(index: Index, subject: Subject) -> dict[str, Pin]:
    with parallel.Pool(parallel.CONNECTIONS) as pool:
        return format.by_name(pool.each(lambda pin: with_hashes(index, pin), subject.lock.pins.values()))
