"""Stack -> Locks -> ImageSpec, with both written to images/."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

from jaxstack import spec
from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.host import parallel, progress
from jaxstack.index import memory
from jaxstack.lock import audit, system
from jaxstack.lock import locks as lock_files
from jaxstack.lock.locks import Locks, State
from jaxstack.matrix import Matrix, Stack
from jaxstack.spec import ImageSpec, render

T = TypeVar("T")
NAMED_AT_MOST = 8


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
        if (found := _audit_state(cache, stack, locks)) != "current":
            raise JaxstackError(f"the lock of {stack.name} is {found}. Run `jaxstack lock {stack.name}`.")
        if refresh_base and system.resolve(stack, locks.system, None, refresh=True) != locks.system:
            raise JaxstackError(f"the lock of {stack.name}'s base or tools is stale. Leave out --locked.")
        return locks
    parent = None
    if stack.parent:
        shares_base = stack.parent.base == stack.base
        parent = lock(cache, matrix, stack.parent, refresh_base=refresh_base and shares_base)
    stored = lock_files.read(cache, stack, parent, afresh=upgrade)
    if stored.state == "current" and not refresh_base and not audit.is_due(cache, stored):
        return stored
    from jaxstack.lock import remarks, update

    locks = update.refresh(cache, stack, stored, matrix.stacks.values(), refresh_base=refresh_base)
    if locks != stored:
        lock_files.write(stack, locks)
    if not (stored.has_current_packages or stack.published):
        with suppress(JaxstackError):  # The lock is written, and stands without the remarks.
            for remark in remarks.list_remarks(cache, stack, locks):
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


def read_state(cache: Cache, stack: Stack) -> State:
    return _audit_state(cache, stack, lock_files.read(cache, stack))


def _audit_state(cache: Cache, stack: Stack, locks: Locks) -> State:
    """A lock from 0.2.0 that holds a substitute is stale."""
    if locks.state != "current" or not audit.is_due(cache, locks):
        return locks.state
    from jaxstack.lock import update

    return "stale" if update.correct_substitutes(cache, stack, locks) else "current"


def explain(cache: Cache, stack: Stack, locks: Locks) -> list[str]:
    """Why each requested package that is locked far behind its newest release is so."""
    from jaxstack.lock import remarks

    return list(remarks.explain_laggards(cache, stack, locks))


def upgrade_lock_header(cache: Cache, stack: Stack, locks: Locks) -> Locks:
    """Give 0.2.0's locks today's header once they are known to be right, so that no machine asks again."""
    if stack.parent and locks.parent:
        locks = replace(locks, parent=upgrade_lock_header(cache, stack.parent, locks.parent))
    if locks.is_from_0_2_0 and not audit.is_due(cache, locks) and audit.has_private_sources(locks):
        lock_files.write(stack, locks := locks.with_pins(locks.pins, locks.as_of))
    return locks


def render_files(
    cache: Cache, stack: Stack, locks: Locks, *, stage: bool = False, remember: bool = False
) -> ImageSpec:
    described = spec.describe(cache, stack, locks)
    kept_in = cache if remember else None
    if changed := render.write(stack, described, locks.declared, stage=stage, memory=kept_in):
        progress.say(f"  wrote {', '.join(changed)} in images/{stack.name}")
    if left_out := described.left_out:
        more = f" and {len(left_out) - NAMED_AT_MOST} more" if left_out[NAMED_AT_MOST:] else ""
        progress.say(
            f"{stack.name}: left out as ignored or empty: {', '.join(left_out[:NAMED_AT_MOST])}{more}. "
            "A path that `copy` names is copied."
        )
    return described
