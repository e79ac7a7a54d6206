"""Fitting a stack around the project's own lock, whose versions, origins and hashes all stay."""

import os
from collections.abc import Mapping
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxstack.cache import Cache
from jaxstack.errors import InputError
from jaxstack.index.client import Index
from jaxstack.lock import accelerators
from jaxstack.lock.format import Pin
from jaxstack.lock.importers import poetry, pylock, uvlock
from jaxstack.lock.importers.model import Imported, local
from jaxstack.lock.inputs import Inputs, ProjectLock
from jaxstack.lock.origins import Archive
from jaxstack.lock.pyproject import Pyproject
from jaxstack.matrix import Stack, values


def read(cache: Cache, index: Index, inputs: Inputs, lock: ProjectLock, *, check: bool = True) -> Imported:
    """Without `check`, uv is not asked whether its lock is up to date."""
    pyproject = Pyproject.of(lock.folder)
    if not pyproject.runs_on(inputs.python):
        raise InputError(
            f"{pyproject} needs Python {pyproject.pythons}, not {inputs.python}. Set `python` in the matrix."
        )
    try:
        if lock.path.name == "uv.lock":
            found = uvlock.read(cache, index, inputs, lock, check=check)
        else:
            found = (poetry if lock.path.name == "poetry.lock" else pylock).read(inputs, lock)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{os.path.relpath(lock.path)} is not a sound lock: {error!r}") from None
    itself = local(inputs, lock, lock.folder)
    pins = {
        name: pin for name, pin in found.pins.items() if lock.project != "left out" or pin.origin != itself
    }
    if lock.project == "installed" and not any(pin.origin == itself for pin in pins.values()):
        if not pyproject.name:
            raise InputError(f"{pyproject} gives the project no name. Add one under [project].")
        pins[pyproject.name] = Pin(pyproject.name, origin=itself)
    return replace(found, pins=pins)


def applied(cache: Cache, index: Index, stack: Stack, inputs: Inputs) -> tuple[Inputs, dict[str, Pin]]:
    """What is left to resolve within the locks' versions, and the locks' own pins."""
    pins: dict[str, Pin] = {}
    for lock in inputs.locks:
        found, shown = read(cache, index, inputs, lock), os.path.relpath(lock.path)
        _refuse_other_jax(stack, found.pins, shown)
        for name in pins.keys() & found.pins.keys():
            if pins[name].requirement != found.pins[name].requirement:
                raise InputError(
                    f"{shown} has {found.pins[name].requirement}, and another lock of {stack.name} has "
                    f"{pins[name].requirement}. Make the locks agree, or use one."
                )
        overridden = {
            canonicalize_name(Requirement(line).name) for line in inputs.overrides
        } & found.pins.keys()
        kept = accelerators.without(found.pins, stack.device, inputs.exclude, has_graph=found.has_graph)
        kept = {name: pin for name, pin in kept.items() if name not in overridden}
        # The resolver supplies missing hashes. With no graph, it finds the NVIDIA wheels that are needed.
        follows = not found.has_graph and any(map(accelerators.is_cuda_library, found.pins.keys() - kept))
        asked = [
            pin.requirement
            for pin in kept.values()
            if (isinstance(pin.origin, Archive | None) and not pin.hashes) or (follows and not pin.origin)
        ]
        versions = {
            **found.versions,
            **{name: pin.version for name, pin in found.pins.items() if pin.version},
        }
        versions = {name: version for name, version in versions.items() if name not in overridden}
        if "jax" not in found.pins:
            versions = {name: each for name, each in versions.items() if name not in accelerators.JAX_FAMILY}
        elsewhere = [name for name, pin in kept.items() if pin.origin and pin.requirement not in asked]
        inputs = replace(
            inputs,
            requirements=(*inputs.requirements, *asked, *sorted(overridden)),
            constraints=(*inputs.constraints, *(f"{name}=={version}" for name, version in versions.items())),
            overrides=(
                *inputs.overrides,
                *(
                    line
                    for line in found.overrides
                    if canonicalize_name(Requirement(line).name) not in overridden
                ),
            ),
            exclude=(*inputs.exclude, *elsewhere),
            dates={**inputs.dates, **dict.fromkeys(versions, values.ANY_DATE)},
        )
        pins |= kept
    return inputs, pins


def merged(resolved: Mapping[str, Pin], locked: Mapping[str, Pin]) -> list[Pin]:
    def unhashed(pin: Pin) -> bool:
        return isinstance(pin.origin, Archive | None) and not pin.hashes

    pins = {**resolved, **{name: pin for name, pin in locked.items() if not unhashed(pin)}}
    return [replace(pin, via=tuple(name for name in pin.via if name in pins)) for pin in pins.values()]


def _refuse_other_jax(stack: Stack, pins: Mapping[str, Pin], shown: str) -> None:
    if (pin := pins.get("jax")) and (not pin.version or Version(pin.version) != Version(stack.jax)):
        stack_instead = (
            f"Put the workload on jax{pin.version}-{stack.device.name}, or lock" if pin.version else "Lock"
        )
        raise InputError(
            f"{stack.where('workload')}: {shown} has {pin.requirement} for Python {stack.python}, and "
            f"{stack.name} has jax {stack.jax}. {stack_instead} the project with jax=={stack.jax}."
        )
