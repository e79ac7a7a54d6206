"""Stack -> Locks -> ImageSpec, with both written to images/."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

from jaxstack import spec
from jaxstack.cache import Cache, Table, key_of
from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import parallel, progress
from jaxstack.index import memory
from jaxstack.lock import locks as lock_files
from jaxstack.lock.locks import Locks, State
from jaxstack.matrix import Matrix, Stack
from jaxstack.spec import ImageSpec, render

T = TypeVar("T")
NAMED_AT_MOST = 8


_AUDITED = Table("audited-locks", bool)


def lock(
    cache: Cache,
    matrix: Matrix,
    stack: Stack,
    *,
    upgrade: bool = False,
    locked: bool = False,
    refresh_base: bool = False,
) -> Locks:
    """Bring the stack's locks up to date, its parents' first. With `locked`, a stale lock is an error."""
    if locked:
        locks = lock_files.read(cache, stack)
        if locks.state != "current" or _corrected(cache, stack, locks):
            state = "stale" if locks.packages else "missing"
            raise JaxstackError(f"the lock of {stack.name} is {state}. Run `jaxstack lock {stack.name}`.")
        return locks
    parent = None
    if stack.parent:
        shares_base = stack.parent.base == stack.base
        parent = lock(cache, matrix, stack.parent, refresh_base=refresh_base and shares_base)
    stored = lock_files.read(cache, stack, parent, afresh=upgrade)
    locks = (stored.has_current_packages and _corrected(cache, stack, stored)) or stored
    if locks is stored and stored.state == "current" and not refresh_base:
        return stored
    from jaxstack.lock import audit, remarks, update

    locks = update.updated(cache, stack, locks, matrix.stacks.values(), refresh_base=refresh_base)
    if locks != stored:
        lock_files.write(stack, locks)
    if not (stored.has_current_packages or stack.published):
        with suppress(JaxstackError):  # The lock is written, and stands without the remarks.
            if stored.packages and not stored.packages.settings:
                _say_substitutes(stack, audit.substitutes(cache, stored, locks))
            for remark in remarks.of(cache, stack, locks):
                progress.say(remark)
    return locks


@contextmanager
def together(stacks: Iterable[Stack], work: Callable[[Stack], T]) -> Iterator[dict[str, "Future[T]"]]:
    """Start `work` for the stacks side by side, each after its parents. Locking mostly waits on an index."""
    futures: dict[str, Future[T]] = {}

    def after_parents(stack: Stack) -> T:
        wait([futures[each.name] for each in stack.lineage[:-1] if each.name in futures])
        return work(stack)

    with memory.shared(), parallel.Pool(4) as pool:
        for stack in sorted(stacks, key=lambda stack: len(stack.lineage)):
            futures[stack.name] = pool.submit(after_parents, stack)
        yield futures


def state(cache: Cache, stack: Stack) -> State:
    """The lock's state, once a lock from 0.2.0 has been checked for substitutes."""
    locks = lock_files.read(cache, stack)
    return "stale" if locks.state == "current" and _corrected(cache, stack, locks) else locks.state


def explain(cache: Cache, stack: Stack, locks: Locks) -> list[str]:
    """Why each requested package that is locked far behind its newest release is so."""
    from jaxstack.lock import remarks

    return list(remarks.explained(cache, stack, locks))


def _corrected(cache: Cache, stack: Stack, locks: Locks) -> Locks | None:
    """For a current lock from 0.2.0 that holds a substitute: the right lock. It is looked for once."""
    if not locks.packages or locks.packages.settings:
        return None
    if cache.get(_AUDITED, key := _audit_key(locks)):
        return None
    from jaxstack.lock import audit

    try:
        with progress.reporting(progress.SILENT):
            corrected = audit.corrected(cache, stack, locks)
    except InputError:
        raise
    except JaxstackError as error:
        reason = str(error).partition(":")[0]
        progress.say(f"{stack.name}: its lock is from 0.2.0, and was not checked for substitutes: {reason}")
        return None
    if corrected:
        _say_substitutes(stack, audit.substitutes(cache, locks, corrected))
    else:
        cache.put(_AUDITED, key, True)
    return corrected


def _audit_key(locks: Locks) -> str:
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("PIP_", "UV_")))
    return key_of(str(locks.packages), locks.declared.settings, settings)


def migrated(cache: Cache, stack: Stack, locks: Locks) -> Locks:
    """Give 0.2.0's locks today's header once they are known to be right, so that no machine asks again."""
    if stack.parent and locks.parent:
        locks = replace(locks, parent=migrated(cache, stack.parent, locks.parent))
    if not locks.packages or locks.packages.settings or not cache.get(_AUDITED, _audit_key(locks)):
        return locks
    from jaxstack.lock import audit

    if audit.has_private_sources(locks):
        lock_files.write(stack, locks := locks.with_pins(locks.pins, locks.as_of))
    return locks


def _say_substitutes(stack: Stack, sentences: Iterable[str]) -> None:
    for sentence in sentences:
        progress.say(
            f"warning: the lock of {stack.name} held a substitute: {sentence}. Images built from it have the "
            "wrong package."
        )


def render_files(
    cache: Cache, stack: Stack, locks: Locks, *, stage: bool = False, remember: bool = False
) -> ImageSpec:
    described = spec.describe(cache, stack, locks)
    if changed := render.write(
        stack, described, locks.declared, stage=stage, memory=cache if remember else None
    ):
        progress.say(f"  wrote {', '.join(changed)} in images/{stack.name}")
    if left_out := described.left_out:
        more = f" and {len(left_out) - NAMED_AT_MOST} more" if left_out[NAMED_AT_MOST:] else ""
        progress.say(
            f"{stack.name}: left out as ignored or empty: {', '.join(left_out[:NAMED_AT_MOST])}{more}. "
            "A path that `copy` names is copied."
        )
    return described
