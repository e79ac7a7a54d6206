"""base.txt: the digest that a stack's `base: {image: ...}` is locked to."""

from pathlib import Path

from jaxstack import atomic
from jaxstack.cache import Cache
from jaxstack.matrix import Stack


def path_of(stack: Stack) -> Path:
    return stack.folder / "base.txt"


def recorded(stack: Stack) -> str | None:
    """`REF@sha256:...`, if the stack's present base has been locked."""
    if not stack.base.image or "@" in stack.base.image:
        return stack.base.image
    pinned = path_of(stack).read_text("utf-8-sig").strip() if path_of(stack).exists() else ""
    return pinned if pinned.startswith(f"{stack.base.image}@sha256:") else None


def is_current(stack: Stack) -> bool:
    return not stack.base.image or recorded(stack) is not None


def record(cache: Cache, stack: Stack, *, refresh: bool = False) -> None:
    """Lock the base, to the same digest as the stack that this one follows."""
    from jaxstack.oci.registry import Crane

    if not stack.base.image or "@" in stack.base.image or (recorded(stack) and not refresh):
        return
    if stack.parent and stack.parent.base == stack.base:
        record(cache, stack.parent, refresh=refresh)
        pinned = recorded(stack.parent)
    else:
        pinned = f"{stack.base.image}@{Crane(cache).digest(stack.base.image)}"
    atomic.write(path_of(stack), f"{pinned}\n".encode())
