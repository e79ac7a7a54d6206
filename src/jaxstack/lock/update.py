"""Making a stack's locks current. Nothing here writes to the project."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from jaxstack.cache import Cache
from jaxstack.host import progress
from jaxstack.index.client import Index
from jaxstack.lock import accelerators, explain, fromimage, imported, system
from jaxstack.lock import locks as lock_files
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Stack
from jaxstack.pins import artifacts, format
from jaxstack.pins.format import Lock, Pin
from jaxstack.readers import backend, projectsettings
from jaxstack.readers.declared import Declared
from jaxstack.solver import releases, resolvers
from jaxstack.solver.problem import INSTALLERS


def current(cache: Cache, stack: Stack, *, afresh: bool = False) -> Locks:
    """The stored locks of the stack and its parents, resolved where stale. `afresh` keeps no pin."""
    parent = current(cache, stack.parent, afresh=afresh) if stack.parent else None
    return updated(cache, stack, lock_files.read(cache, stack, parent, afresh=afresh))


def updated(
    cache: Cache, stack: Stack, locks: Locks, neighbours: Iterable[Stack] = (), *, refresh_base: bool = False
) -> Locks:
    """`locks`, whose parent is current, brought up to date. A conflict is tried against the `neighbours`."""
    if stack.published:
        pinned = system.resolve(cache, stack, locks.system, None, refresh=refresh_base)
        is_known = locks.has_current_packages and pinned == locks.system
        return locks if is_known else fromimage.read(cache, stack, replace(locks, system=pinned))
    if locks.packages and not locks.has_current_packages:
        # Where this alone makes the lock current, its commits stay.
        pins = format.restore_ssh_users(locks.pins, locks.declared.list_lines())
        locks = replace(locks, packages=replace(locks.packages, pins=pins))
    if not locks.has_current_packages:
        locks = resolved(cache, stack, locks, neighbours)
    inherited = locks.parent.system if locks.parent else None
    return replace(locks, system=system.resolve(cache, stack, locks.system, inherited, refresh=refresh_base))


def resolved(cache: Cache, stack: Stack, locks: Locks, neighbours: Iterable[Stack] = ()) -> Locks:
    """Run the resolver. The pins in `locks` stay wherever they still fit."""
    downloads = artifacts.downloads_for(cache, locks.declared)
    index, jax = downloads.index, releases.describe(downloads, stack.jax, stack.where())
    releases.check(index, jax, stack)
    as_of = stack.as_of or (locks.parent and locks.parent.as_of) or locks.as_of or jax.default_date()
    with progress.step(f"locking {stack.name} as of {as_of}"):
        inputs, locked = prepared(cache, index, stack, locks, as_of)
        for note in inputs.notes:
            progress.say(note)
        preferred, hints = _preferences(stack, locks, as_of)
        try:
            pins = resolvers.resolve(cache, index, inputs, preferred.values(), stack.resolver, hints.values())
        except resolvers.UnsatisfiableError as error:
            raise explain.conflict(cache, index, stack, inputs, neighbours, error) from None
    pins = format.by_name(imported.merged(pins, locked)) if locked else pins
    if stack.is_on_published and locks.parent:
        pins = fromimage.merged(stack, pins, locks.parent.pins)
    accelerators.refuse_two_cudas(stack, pins)
    projectsettings.refuse_unmet(downloads, inputs, pins, locked)
    return locks.with_pins(pins, as_of)


def prepared(
    cache: Cache, index: Index, stack: Stack, locks: Locks, as_of: str
) -> tuple[Declared, dict[str, Pin]]:
    """What the resolver is given, and the pins of the project's own locks."""
    inputs = backend.with_versions(cache, stack, replace(locks.declared, as_of=as_of))
    inputs, locked = imported.applied(cache, index, stack, inputs)
    inputs = accelerators.for_device(stack, inputs)
    followed = locks.parent.pins if locks.parent else {}
    if stack.is_on_published:
        inputs = fromimage.applied(
            index, inputs, {name: pin for name, pin in followed.items() if name not in locked}
        )
    if stack.workload:
        names = [name for name in stack.device.held if name not in locked]
    else:
        # jax's extra for a device may ask for another jaxlib than jax alone.
        names = [name for name in followed if name not in stack.device.held]
    held = [followed[name].requirement for name in names if name in followed and not followed[name].origin]
    if inputs.resolution != "highest":
        # pip and uv are asked for with no lower bound, and their oldest releases are of no use.
        tools = replace(inputs, requirements=INSTALLERS, resolution="highest", from_files=())
        newest = followed if set(INSTALLERS) <= set(followed) else resolvers.resolve(cache, index, tools)
        unbounded = {each.name for each in inputs.named()} - {
            each.name for each in inputs.named() if each.specifier
        }
        held += [newest[name].requirement for name in INSTALLERS if name in unbounded and name not in locked]
    return replace(inputs, constraints=(*inputs.constraints, *held)), locked


def _preferences(stack: Stack, locks: Locks, as_of: str) -> tuple[dict[str, Pin], dict[str, Pin]]:
    """The pins to keep, and those to keep only if they turn out to have the right origin.

    A pin that was made with other index settings might stand in for a private package.
    """
    inputs, earlier, parent = locks.declared, locks.packages, locks.parent
    preferred: dict[str, Pin] = {}
    hints: dict[str, Pin] = {}
    if earlier and (earlier.as_of, earlier.resolution) == (as_of, inputs.resolution):
        (preferred if earlier.settings == inputs.settings_digest else hints).update(_kept(earlier, stack))
    if parent and parent.packages and parent.declared.resolution == inputs.resolution:
        followed = _kept(parent.packages, stack)
        hints = {name: pin for name, pin in hints.items() if name not in followed}
        (preferred if parent.declared.settings == inputs.settings else hints).update(followed)
    return preferred, hints


def _kept(lock: Lock, stack: Stack) -> Mapping[str, Pin]:
    """The lock's pins that are worth keeping: a package whose own date has moved is chosen afresh."""
    return {name: pin for name, pin in lock.pins.items() if lock.dates.get(name) == stack.dates.get(name)}
