"""What a stack locks beside its Python packages: in base.txt, the digest of its `base: {image: ...}`."""

from dataclasses import dataclass

from jaxstack.cache import Cache
from jaxstack.host import atomic
from jaxstack.matrix import Stack


@dataclass(frozen=True)
class SystemLock:
    base_image: str | None = None
    """`REF@sha256:...`; None if the stack has no base image, or it is not locked yet."""
    is_current: bool = True


def read(stack: Stack) -> SystemLock:
    if not stack.base.image or "@" in stack.base.image:
        return SystemLock(stack.base.image)
    path = stack.folder / "base.txt"
    pinned = path.read_text("utf-8-sig").strip() if path.exists() else ""
    return SystemLock(pinned) if pinned.startswith(f"{stack.base.image}@sha256:") else SystemLock(None, False)


def resolve(
    cache: Cache, stack: Stack, stored: SystemLock, parent: SystemLock | None, *, refresh: bool = False
) -> SystemLock:
    """A base image is locked to the same digest as in the parent stack."""
    if not stack.base.image or "@" in stack.base.image or (stored.is_current and not refresh):
        return stored
    if parent and stack.parent and stack.parent.base == stack.base:
        return parent
    from jaxstack.oci.registry import Crane

    return SystemLock(f"{stack.base.image}@{Crane(cache).digest(stack.base.image)}")


def write(stack: Stack, lock: SystemLock) -> None:
    if lock.is_current and lock != read(stack):
        atomic.write(stack.folder / "base.txt", f"{lock.base_image}\n".encode())
