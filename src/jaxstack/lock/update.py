"""Making a stack's locks current. Nothing here writes to the project."""

from collections.abc import Iterable
from dataclasses import replace

from jaxstack.cache import Cache
from jaxstack.host import progress
from jaxstack.lock import artifacts, explain, releases, resolvers, system
from jaxstack.lock import locks as lock_files
from jaxstack.lock.format import Lock, Pin
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Stack


def current(cache: Cache, stack: Stack, *, afresh: bool = False) -> Locks:
    """The stored locks of the stack and its parents, resolved where stale. `afresh` keeps no pin."""
    parent = current(cache, stack.parent, afresh=afresh) if stack.parent else None
    return updated(cache, stack, lock_files.read(cache, stack, parent, afresh=afresh))


def updated(
    cache: Cache, stack: Stack, locks: Locks, neighbours: Iterable[Stack] = (), *, refresh_base: bool = False
) -> Locks:
    """`locks`, whose parent is current, brought up to date. A conflict is tried against the `neighbours`."""
    if not locks.has_current_packages:
        locks = resolved(cache, stack, locks, neighbours)
    inherited = locks.parent.system if locks.parent else None
    return replace(locks, system=system.resolve(cache, stack, locks.system, inherited, refresh=refresh_base))


def resolved(cache: Cache, stack: Stack, locks: Locks, neighbours: Iterable[Stack] = ()) -> Locks:
    """Run the resolver. The pins in `locks` stay wherever they still fit."""
    downloads = artifacts.downloads_for(cache, locks.inputs)
    jax = releases.describe(downloads, stack.jax, stack.where())
    releases.check(downloads.index, jax, stack)
    parent, earlier = locks.parent and locks.parent.packages, locks.packages
    as_of = stack.as_of or (parent and parent.as_of) or (earlier and earlier.as_of) or jax.default_date()

    preferred = _kept(earlier, stack) if earlier and earlier.as_of == as_of else {}
    constraints: Iterable[Pin] = ()
    if parent and stack.workload:
        preferred |= _kept(parent, stack)
        constraints = [parent.pins[name] for name in stack.device.held if name in parent.pins]
    elif parent:
        constraints = parent.pins.values()
    held = [pin.requirement for pin in constraints if not pin.origin]
    inputs = replace(locks.inputs, as_of=as_of, constraints=(*locks.inputs.constraints, *held))
    with progress.step(f"locking {stack.name} as of {as_of}"):
        try:
            pins = resolvers.resolve(cache, downloads.index, inputs, preferred.values(), stack.resolver)
        except resolvers.UnsatisfiableError as error:
            raise explain.conflict(cache, downloads.index, stack, neighbours, error) from None
        inherited = set(locks.parent.inputs.named() if locks.parent else ())
        requested = [line for line in inputs.named() if line not in inherited]
        for warning in explain.laggards(cache, downloads.index, inputs, requested, pins):
            progress.say(warning)
    return locks.with_pins(pins, as_of)


def _kept(lock: Lock, stack: Stack) -> dict[str, Pin]:
    """The lock's pins that are worth keeping: a package whose own date has moved is chosen afresh."""
    return {name: pin for name, pin in lock.pins.items() if lock.dates.get(name) == stack.dates.get(name)}
