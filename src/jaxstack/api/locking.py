"""Stack -> Locks -> ImageSpec, with both written to images/."""

from jaxstack import spec
from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.host import progress
from jaxstack.lock import locks as lock_files
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Matrix, Stack
from jaxstack.spec import ImageSpec, render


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
        if (locks := lock_files.read(cache, stack)).state != "current":
            raise JaxstackError(
                f"the lock of {stack.name} is {locks.state}. Run `jaxstack lock {stack.name}`."
            )
        return locks
    parent = None
    if stack.parent:
        shares_base = stack.parent.base == stack.base
        parent = lock(cache, matrix, stack.parent, refresh_base=refresh_base and shares_base)
    stored = lock_files.read(cache, stack, parent, afresh=upgrade)
    if stored.state == "current" and not refresh_base:
        return stored
    from jaxstack.lock import update

    locks = update.updated(cache, stack, stored, matrix.stacks.values(), refresh_base=refresh_base)
    if locks != stored:
        lock_files.write(stack, locks)
    return locks


def render_files(stack: Stack, locks: Locks, *, stage: bool = False) -> ImageSpec:
    described = spec.of(stack, locks)
    if changed := render.write(stack, described, locks.inputs, stage=stage):
        progress.say(f"  wrote {', '.join(changed)} in images/{stack.name}")
    return described
