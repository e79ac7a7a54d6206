"""The lock of a published stack, which is read from its image, and fitting a workload around it."""

from dataclasses import replace

from jaxstack.cache import Cache
from jaxstack.errors import InputError
from jaxstack.host import parallel
from jaxstack.index.client import Index, RefusedError
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Stack, values
from jaxstack.oci import pulled, scan
from jaxstack.oci.store import Store
from jaxstack.pins import format
from jaxstack.pins.changes import Pins
from jaxstack.pins.format import Pin
from jaxstack.solver import releases
from jaxstack.solver.problem import Problem


def read(cache: Cache, stack: Stack, locks: Locks) -> Locks:
    """`locks` with the pins of the image that its `system` names."""
    store, reference, where = Store(cache.root), stack.base.image, stack.where()
    image = pulled.open_image(store, locks.system.base_image or "", str(stack.platform))
    found = [image.labels.get(f"jaxstack.{name}") for name in ("package.jax", "device", "python")]
    if not all(found) or not (text := scan.read(image.layers, [format.IN_IMAGE]).get(format.IN_IMAGE)):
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


def fit_image(index: Index, stack: Stack, problem: Problem, image: Pins) -> Problem:
    """With the image's packages as requirements, so that what they need still holds when a pin moves.

    One that the index does not offer, such as the publisher's private package, stays as it is.
    """
    pins = [pin for name, pin in image.items() if name not in problem.locked]
    with parallel.Pool(parallel.CONNECTIONS) as pool:
        found = pool.each(lambda pin: _find_upload_day(index, pin), pins)
    days = {pin.name: day for pin, day in zip(pins, found, strict=True) if day}
    fixed = [pin.name for pin in pins if pin.name not in days and not _asks_for_another(problem, pin)]
    later = {name: day for name, day in days.items() if day > (problem.as_of or "")}
    return replace(
        problem,
        requirements=(*problem.requirements, *days),
        exclude=(*problem.exclude, *fixed),
        dates={**later, **problem.dates},
        installed={name: pin for name, pin in image.items() if name not in stack.exclude},
    )


def _find_upload_day(index: Index, pin: Pin) -> str | None:
    try:
        files = [file for file in releases.list_files(index, pin) if file.sha256 in pin.hashes]
    except RefusedError:
        return None
    days = [file.uploaded.date().isoformat() if file.uploaded else values.ANY_DATE for file in files]
    return max(days, default=None)


def _asks_for_another(problem: Problem, pin: Pin) -> bool:
    has_url = any(line.partition("@")[0].strip() == pin.name for line in problem.requirements if "@" in line)
    limits = [line.specifier for line in problem.named() if line.name == pin.name and pin.version]
    return has_url or any(pin.version not in each for each in limits)
