"""Making a stack's locks current. Nothing here writes to the project."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from jaxstack.cache import Cache
from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import progress
from jaxstack.index.client import Index
from jaxstack.lock import accelerators, audit, explain, fromimage, system
from jaxstack.lock import locks as lock_files
from jaxstack.lock.locks import Locks
from jaxstack.lock.prepare import prepare
from jaxstack.matrix import Stack
from jaxstack.pins import artifacts, format
from jaxstack.pins.format import Lock, Pin
from jaxstack.readers import projectsettings
from jaxstack.solver import releases, resolvers


def load_current(cache: Cache, stack: Stack, *, afresh: bool = False) -> Locks:
    return load_all(cache, [stack], afresh=afresh)[stack.name]


def load_all(cache: Cache, stacks: Iterable[Stack], *, afresh: bool = False) -> dict[str, Locks]:
    """The stored locks of the stacks and their parents, resolved where stale. `afresh` keeps no pin."""
    found: dict[str, Locks] = {}
    for name, stack in lock_files.with_parents(stacks).items():
        parent = found[stack.parent.name] if stack.parent else None
        found[name] = refresh(cache, stack, lock_files.read(cache, stack, parent, afresh=afresh))
    return found


def refresh(
    cache: Cache, stack: Stack, locks: Locks, neighbours: Iterable[Stack] = (), *, refresh_base: bool = False
) -> Locks:
    """Bring `locks`, whose parent is current, up to date. A conflict is tried against the `neighbours`."""
    if stack.published:
        pinned = system.resolve(stack, locks.system, None, refresh=refresh_base)
        is_known = locks.has_current_packages and pinned == locks.system
        return locks if is_known else fromimage.read(cache, stack, replace(locks, system=pinned))
    if locks.packages and not locks.has_current_packages:
        # Where this alone makes the lock current, its commits stay.
        pins = format.restore_ssh_users(locks.pins, locks.declared.list_lines())
        locks = replace(locks, packages=replace(locks.packages, pins=pins))
    if not locks.has_current_packages:
        earlier, locks = locks, resolve(cache, stack, locks, neighbours)
        audit.warn_of_substitutes(cache, stack, earlier, locks)
    elif audit.is_due(cache, locks):
        locks = correct_substitutes(cache, stack, locks) or locks
    inherited = locks.parent.system if locks.parent else None
    return replace(locks, system=system.resolve(stack, locks.system, inherited, refresh=refresh_base))


def resolve(cache: Cache, stack: Stack, locks: Locks, neighbours: Iterable[Stack] = ()) -> Locks:
    """Prepare and solve. The pins in `locks` stay wherever they still fit."""
    downloads = artifacts.open_downloads(cache, locks.declared)
    index, jax = downloads.index, releases.describe(downloads, stack.jax, stack.where())
    releases.check(index, jax, stack)
    as_of = stack.as_of or (locks.parent and locks.parent.as_of) or locks.as_of or jax.default_date()
    with progress.step(f"locking {stack.name} as of {as_of}"):
        problem = prepare(cache, index, stack, locks.declared, locks.followed, as_of)
        for note in problem.notes:
            progress.say(note)
        keep, hints = _choose_preferences(stack, locks, as_of)
        try:
            pins = resolvers.solve(cache, index, problem, keep.values(), hints.values())
        except resolvers.UnsatisfiableError as error:
            raise explain.explain_conflict(cache, index, stack, problem, neighbours, error) from None
    accelerators.refuse_two_cudas(stack, pins)
    projectsettings.refuse_unmet(downloads, locks.declared, pins, problem.locked)
    return locks.with_pins(pins, as_of)


def correct_substitutes(cache: Cache, stack: Stack, locks: Locks) -> Locks | None:
    """A current lock from 0.2.0 as today's rules resolve it, or None if all its pins are right."""
    again = locks
    try:
        if audit.has_private_sources(locks):
            # With no network, this fails at once.
            Index(locks.declared.sources, retries=False).list_files("jax")
            with progress.reporting(progress.SILENT):
                again = resolve(cache, stack, locks)
    except InputError:
        raise
    except JaxstackError as error:
        reason = str(error).partition(":")[0]
        progress.say(f"{stack.name}: its lock is from 0.2.0, and was not checked for substitutes: {reason}")
        return None
    has_other_dependencies = locks.declared.projects and again.pins != locks.pins
    if audit.warn_of_substitutes(cache, stack, locks, again) or has_other_dependencies:
        return again
    audit.record_pass(cache, locks)
    return None


def _choose_preferences(stack: Stack, locks: Locks, as_of: str) -> tuple[dict[str, Pin], dict[str, Pin]]:
    """The pins to keep, and those to keep only if they turn out to have the right origin.

    A pin that was made with other index settings might stand in for a private package.
    """
    declared, earlier, parent = locks.declared, locks.packages, locks.parent
    preferred: dict[str, Pin] = {}
    hints: dict[str, Pin] = {}
    if earlier and (earlier.as_of, earlier.resolution) == (as_of, declared.resolution):
        is_trusted = earlier.settings == declared.settings_digest
        (preferred if is_trusted else hints).update(_select_kept(earlier, stack))
    if parent and parent.packages and parent.declared.resolution == declared.resolution:
        followed = _select_kept(parent.packages, stack)
        hints = {name: pin for name, pin in hints.items() if name not in followed}
        (preferred if parent.declared.settings == declared.settings else hints).update(followed)
    return preferred, hints


def _select_kept(lock: Lock, stack: Stack) -> Mapping[str, Pin]:
    """The lock's pins that are worth keeping: a package whose own date has moved is chosen afresh."""
    return {name: pin for name, pin in lock.pins.items() if lock.dates.get(name) == stack.dates.get(name)}
