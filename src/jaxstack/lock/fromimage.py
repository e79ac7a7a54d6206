"""The lock of a published stack, which is read from its image, and fitting a workload around it."""

from collections.abc import Mapping
from dataclasses import replace

from packaging.version import Version

from jaxstack.cache import Cache
from jaxstack.errors import InputError
from jaxstack.host import parallel
from jaxstack.index.client import Index, RefusedError
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Stack, values
from jaxstack.oci import pulled, scan
from jaxstack.oci.store import Store
from jaxstack.pins import format
from jaxstack.pins.format import Pin
from jaxstack.readers.declared import Declared


def read(cache: Cache, stack: Stack, locks: Locks) -> Locks:
    """`locks` with the pins of the image that its `system` names."""
    store, reference, where = Store(cache), stack.base.image, stack.where()
    image = pulled.image(store, locks.system.base_image or "", str(stack.platform))
    found = [image.labels.get(f"jaxstack.{name}") for name in ("package.jax", "device", "python")]
    if not all(found) or not (text := scan.read(store, image.layers, [format.IN_IMAGE]).get(format.IN_IMAGE)):
        raise InputError(
            f"{where}: jaxstack did not build {reference}. Use it as `base: {{image: ...}}` instead."
        )
    if found[:2] != [stack.jax, stack.device.name]:
        raise InputError(
            f"{where}: {reference} holds jax {found[0]} for {found[1]}, which its tag does not say."
        )
    if found[2] != stack.python:
        raise InputError(
            f'{where}: {reference} has Python {found[2]}. Set `python: "{found[2]}"` in the workload.'
        )
    return locks.with_pins(format.parse(text.decode(), f"{reference}:/{format.IN_IMAGE}").pins, "")


def applied(index: Index, inputs: Declared, installed: Mapping[str, Pin]) -> Declared:
    """With the image's packages as requirements, so that what they need still holds when a pin moves.

    One that the index does not offer, such as the publisher's private package, stays as it is.
    """

    def uploaded(pin: Pin) -> str | None:
        try:
            files = [] if pin.origin else index.files(pin.name)
        except RefusedError:
            return None
        same = [file for file in files if file.version == Version(pin.version) and file.sha256 in pin.hashes]
        days = [file.uploaded.date().isoformat() if file.uploaded else values.ANY_DATE for file in same]
        return max(days, default=None)

    with parallel.Pool(parallel.CONNECTIONS) as pool:
        days = dict(zip(installed, pool.each(uploaded, installed.values()), strict=True))
    asked = {line.partition("@")[0].strip() for line in inputs.requirements if "@" in line}
    fixed = [name for name, day in days.items() if not day and name not in asked]
    for line in inputs.named():
        if line.name in fixed and (version := installed[line.name].version) and version not in line.specifier:
            fixed.remove(line.name)
    later = {name: day for name, day in days.items() if day and day > (inputs.as_of or "")}
    return replace(
        inputs,
        requirements=(*inputs.requirements, *(name for name, day in days.items() if day)),
        exclude=(*inputs.exclude, *fixed),
        dates={**later, **inputs.dates},
    )


def merged(stack: Stack, pins: Mapping[str, Pin], installed: Mapping[str, Pin]) -> dict[str, Pin]:
    """The image's own pin stays wherever the workload takes the same files."""

    def is_same(pin: Pin) -> bool:
        other = installed.get(pin.name)
        return bool(
            other and not pin.origin and other.version == pin.version and set(other.hashes) & set(pin.hashes)
        )

    kept = {name: pin for name, pin in installed.items() if name not in stack.exclude}
    return format.by_name({**kept, **{name: pin for name, pin in pins.items() if not is_same(pin)}}.values())
