"""Declared -> Problem: fitting in the project's own lock, the device, and what the parent holds."""

import os
from dataclasses import fields, replace

from packaging.version import Version

from jaxstack.cache import Cache
from jaxstack.errors import InputError
from jaxstack.index.client import Index
from jaxstack.lock import accelerators, fromimage
from jaxstack.matrix import Stack, values
from jaxstack.pins.changes import Pins
from jaxstack.readers import backend, projectlock
from jaxstack.readers.declared import Declared
from jaxstack.readers.importers.model import Imported
from jaxstack.solver import resolvers
from jaxstack.solver.problem import INSTALLERS, Problem, Terms, parse_name


def prepare(
    cache: Cache, index: Index, stack: Stack, declared: Declared, parent: Pins, as_of: str
) -> Problem:
    """The only way from what a stack declares to what can be solved. `parent` has the pins it follows."""
    declared = replace(declared, as_of=as_of)
    projects = {
        path: replace(project, version=project.version or backend.ask(cache, stack, declared, path).version)
        for path, project in declared.projects.items()
    }
    terms = {each.name: getattr(declared, each.name) for each in fields(Terms)}
    problem = replace(Problem(**terms), projects=projects, resolver=stack.resolver)
    for lock in declared.locks:
        found = projectlock.read(cache, index, declared, lock)
        _refuse_disagreement(stack, problem.locked, found.pins, os.path.relpath(lock.path))
        overridden = {parse_name(line) for line in problem.overrides} & found.pins.keys()
        kept = accelerators.drop_foreign(found.pins, stack.device, problem.exclude, has_graph=found.has_graph)
        kept = {name: pin for name, pin in kept.items() if name not in overridden}
        kept = projectlock.settle_files(cache, index, declared, lock, kept)
        problem = _fit_lock(problem, found, kept, overridden)
    problem = accelerators.fit_device(stack, problem)
    if stack.is_on_published:
        problem = fromimage.fit_image(index, stack, problem, parent)
    installers = _hold_installers(cache, index, problem, parent)
    return problem.constrain(*_hold_parent(stack, problem, parent), *installers)


def _fit_lock(problem: Problem, found: Imported, kept: Pins, overridden: set[str]) -> Problem:
    """The `kept` pins stay whole, and whatever else is needed is resolved within the lock's versions."""
    # With no graph, the resolver finds the NVIDIA wheels that are needed.
    follows = not found.has_graph and any(map(accelerators.is_cuda_library, found.pins.keys() - kept))
    asked = [pin.requirement for pin in kept.values() if follows and not pin.origin]
    free = overridden if "jax" in found.pins else overridden | accelerators.JAX_FAMILY
    versions = {name: version for name, version in found.list_versions().items() if name not in free}
    overrides = [line for line in found.overrides if parse_name(line) not in overridden]
    return replace(
        problem.constrain(*map("==".join, versions.items())),
        requirements=(*problem.requirements, *asked, *sorted(overridden)),
        overrides=(*problem.overrides, *overrides),
        exclude=(*problem.exclude, *(name for name, pin in kept.items() if pin.origin)),
        dates={**problem.dates, **dict.fromkeys(versions, values.ANY_DATE)},
        locked={**problem.locked, **kept},
    )


def _refuse_disagreement(stack: Stack, earlier: Pins, pins: Pins, shown: str) -> None:
    if (jax := pins.get("jax")) and (not jax.version or Version(jax.version) != Version(stack.jax)):
        other = f"jax{jax.version}-{stack.device.name}"
        advice = f"Put the workload on {other}, or lock" if jax.version else "Lock"
        raise resolvers.UnsatisfiableError(
            f"{stack.where('workload')}: {shown} has {jax.requirement} for Python {stack.python}, and "
            f"{stack.name} has jax {stack.jax}. {advice} the project with jax=={stack.jax}."
        )
    for name in earlier.keys() & pins.keys():
        if earlier[name].requirement != pins[name].requirement:
            raise InputError(
                f"{shown} has {pins[name].requirement}, and another lock of {stack.name} has "
                f"{earlier[name].requirement}. Make the locks agree, or use one."
            )


def _hold_parent(stack: Stack, problem: Problem, parent: Pins) -> list[str]:
    if stack.workload:
        names = [name for name in stack.device.held if name not in problem.locked]
    else:
        # jax's extra for a device may ask for another jaxlib than jax alone.
        names = [name for name in parent if name not in stack.device.held]
    return [parent[name].requirement for name in names if name in parent and not parent[name].origin]


def _hold_installers(cache: Cache, index: Index, problem: Problem, parent: Pins) -> list[str]:
    """pip and uv are asked for with no lower bound, and their oldest releases are of no use."""
    if problem.resolution == "highest":
        return []
    bounded = {line.name for line in problem.named() if line.specifier} | problem.locked.keys()
    names = [name for name in INSTALLERS if name in problem.requirements and name not in bounded]
    if not parent.keys() >= set(names):
        tools = replace(problem, requirements=INSTALLERS, resolution="highest", from_files=(), resolver="uv")
        parent = resolvers.solve(cache, index, tools)
    return [parent[name].requirement for name in names]
