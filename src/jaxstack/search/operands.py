"""What `diff` and `bisect` are given: a stack, a lock file or a published image."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.markers import InvalidMarker, Marker

from jaxstack.base.model import MANIFEST
from jaxstack.errors import InputError
from jaxstack.host import parallel, progress
from jaxstack.index import tags
from jaxstack.index.client import Index
from jaxstack.index.formats import Formats
from jaxstack.lock import locks as lock_files
from jaxstack.matrix import Matrix, Stack
from jaxstack.matrix.devices import DEVICES
from jaxstack.oci import names, pulled, scan
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.pins import artifacts, format
from jaxstack.pins.changes import Pins
from jaxstack.pins.format import Pin
from jaxstack.readers import requirementsfile
from jaxstack.readers.contents import Contents
from jaxstack.search.trials import Trials, quietly
from jaxstack.solver import releases

_ADVICE = "A lock file has lines such as jax==0.7.0."


@dataclass(frozen=True)
class Operand:
    name: str
    pins: Pins
    as_of: str
    like: Stack
    """The stack, or the one whose settings a lock file's image gets."""
    is_stack: bool = False
    published: Image | None = None
    formats: Formats = field(default_factory=Formats)


def names_a_stack(name: str) -> bool:
    return not (Path(name).is_file() or "/" in name or name.endswith((".txt", ".lock")))


def read_file(matrix: Matrix, path: Path, beside: Stack | None, python: str | None) -> Operand:
    """Beside a stack, a lock file gets that stack's settings, so that only the packages differ."""
    contents, first = Contents(), beside or matrix.select([])[0]
    requirementsfile.read(path, contents)
    image = tags.marker_environment(python or first.python, first.platform)
    pins = format.by_name(_parse_pins(contents, image))
    if not pins:
        raise InputError(f"{path} pins no package. {_ADVICE}")
    day = re.search(r"^# as_of: (\S+)", requirementsfile.read_text(path), re.MULTILINE)
    beside = beside or _find_nearest(matrix, pins)
    sources = contents.sources
    indexes = (*sources.find_links, *sources.extra, *filter(None, [sources.default]), *beside.indexes)
    like = replace(beside, python=python or beside.python, indexes=indexes)
    return Operand(str(path), pins, day[1] if day else "", like, formats=contents.formats)


def _parse_pins(contents: Contents, image: dict[str, str]) -> Iterator[Pin]:
    for line in contents.lines:
        text, _, marker = line.text.partition(";")
        try:
            if line.kind == "requirement" and (not marker or Marker(marker).evaluate(image)):
                yield replace(format.parse_pin(text.strip(), line.where, _ADVICE), hashes=line.hashes)
        except InvalidMarker:
            raise InputError(f"{line.where}: `{marker.strip()}` is not a marker.") from None


def _find_nearest(matrix: Matrix, pins: Pins) -> Stack:
    device = next((each for each in DEVICES.values() if set(each.plugins) & set(pins)), DEVICES["cpu"])
    plain = [stack for stack in matrix.select([]) if not stack.workload]
    jax = pins["jax"].version if "jax" in pins else ""
    return replace(max(plain, key=lambda stack: (stack.device == device, stack.jax == jax)), device=device)


def read_reference(store: Store, reference: str, like: Stack, built: Iterable[Image]) -> Operand:
    """The image is pulled, unless it is one of those `built` here."""
    if not (names.REFERENCE.fullmatch(reference) and names.host_of(reference)) or reference.endswith(".txt"):
        raise InputError(f"{reference}: no such lock file. A published image is named HOST/REPOSITORY:TAG.")
    digest = pulled.resolve(reference)
    image = next((each for each in built if each.digest == digest), None) or pulled.open_image(
        store, f"{reference.partition('@')[0]}@{digest}", str(like.platform)
    )
    manifest = read_manifest(image, reference)
    text = scan.read(image.layers, [format.IN_IMAGE]).get(format.IN_IMAGE, b"")
    locked = format.parse(text.decode(), reference).pins
    pins = format.by_name(
        locked[name] if name in locked and locked[name].origin else Pin(name, version)
        for name, version in manifest["packages"].items()
    )
    like = replace(like, device=DEVICES.get(manifest["device"], like.device), python=manifest["python"])
    return Operand(reference, pins, "", like, published=image)


def read_manifest(image: Image, name: str) -> dict[str, Any]:
    if not (found := scan.read(image.layers, [MANIFEST])):
        raise InputError(f"{name} has no /{MANIFEST}, so jaxstack did not build it. Give its `pip freeze`.")
    return dict(json.loads(found[MANIFEST]))


def build_image(trials: Trials, operand: Operand) -> Image:
    """The image of a lock file."""
    cache = trials.store
    index = artifacts.open_downloads(cache, lock_files.read(cache, operand.like).declared).index
    progress.say(f"{operand.name}: building with the settings of {operand.like.name}")
    with quietly():
        return trials.build_pins(operand.like, add_hashes(index, operand)).image


def with_hashes(index: Index, pin: Pin, formats: Formats) -> Pin:
    """A pin that came without hashes gets those of the first index that has it."""
    if pin.hashes or pin.origin:
        return pin
    files = releases.list_files(index, pin)
    files = [file for file in files if formats.allows(pin.name, wheel=file.filename.endswith(".whl"))]
    origin = next((file.source for file in files if file.source not in index.sources.find_links), None)
    if not (hashes := sorted({file.sha256 for file in files if file.sha256 and file.source == origin})):
        lack = "states no hash for" if origin else "has no"
        raise InputError(f"the package index {lack} {pin.requirement}. Correct that line, or add a --hash.")
    return replace(pin, hashes=tuple(hashes))


def add_hashes(index: Index, operand: Operand) -> dict[str, Pin]:
    with parallel.Pool(parallel.CONNECTIONS) as pool:
        pins = pool.each(lambda pin: with_hashes(index, pin, operand.formats), operand.pins.values())
    return format.by_name(pins)
