"""The packages that a build backend asks for: as of the lock's date, but with the image's own jax."""

from collections.abc import Sequence
from dataclasses import replace

from jaxstack.cache import Table, key_of
from jaxstack.pins import format
from jaxstack.pins.format import Lock, Pin
from jaxstack.pins.origins import Local
from jaxstack.readers import backend
from jaxstack.solver.problem import Problem
from jaxstack.spec import ImageSpec
from jaxstack.wheels.supply import Supply

_FIXED = Table("build-tools", str)


def key(spec: ImageSpec) -> str:
    """Of all that decides which tools meet a backend's requirements, where `resolve` calls them fixed."""
    return key_of(spec.build_tools, [str(pin) for pin in _held(spec)])


def resolve(supply: Supply, name: str, requires: Sequence[str]) -> tuple[list[Pin], bool]:
    """The pins for building the package `name`, and whether they are fixed: the same on any later day."""
    spec, cache, held = supply.spec, supply.store, _held(supply.spec)
    record = key_of(requires, spec.python, str(spec.platform), key(spec))
    if text := cache.get(_FIXED, record):
        return list(format.parse(text, "the build tools").pins.values()), True
    inputs = Problem(cache.root, spec.python, spec.platform, spec.lock.as_of, (*requires, "build", "pip"))
    constraints = tuple(pin.requirement for pin in held)
    inputs = replace(
        inputs,
        constraints=constraints,
        dates=spec.lock.dates,
        sources=spec.sources,
        build_constraints=spec.build_constraints,
    )
    pins = backend.resolve_tools(cache, supply.downloads.index, inputs, name)
    free = [pin for pin in pins.values() if pin.name not in {each.name for each in held}]
    is_fixed = not any(pin.undated or pin.origin or not inputs.cutoff(pin.name) for pin in free)
    if is_fixed:
        cache.put(_FIXED, record, Lock(pins).bare())
    return list(pins.values()), is_fixed


def _held(spec: ImageSpec) -> list[Pin]:
    """An extension is compiled against jaxlib's headers, which must be those that it then runs with."""
    pins = {**(spec.installed or {}), **spec.lock.pins}
    return [
        pins[name] for name in ("jax", "jaxlib") if name in pins and not isinstance(pins[name].origin, Local)
    ]
