"""Finding, in a lock that jaxstack 0.2.0 wrote, a public package that stands in for a private one."""

from collections.abc import Iterator

from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.index.client import Index
from jaxstack.lock import update
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Stack
from jaxstack.pins import artifacts


def has_private_sources(locks: Locks) -> bool:
    """Without any, this machine cannot tell a substitute."""
    index, inputs = Index(locks.declared.sources), locks.declared
    sources = index.sources
    has_choice = sources.first or sources.extra or sources.find_links or sources.explicit or index.fallback
    # One index alone can hold private files beside public ones, unless it is the public index.
    return bool(has_choice or inputs.settings or inputs.projects or sources.default != index.public)


def corrected(cache: Cache, stack: Stack, locks: Locks) -> Locks | None:
    """The lock as today's rules resolve it, keeping its pins where they are right. None if they all are."""
    if not has_private_sources(locks):
        return None
    index, inputs = Index(locks.declared.sources, retries=False), locks.declared
    index.files("jax")  # With no network, this ends the audit at once.
    again = update.resolved(cache, stack, locks)
    has_other_dependencies = bool(inputs.projects) and again.pins != locks.pins
    return again if has_other_dependencies or any(substitutes(cache, locks, again)) else None


def substitutes(cache: Cache, old: Locks, new: Locks) -> Iterator[str]:
    """A sentence for each package that `old` took from another origin than `new` does."""
    downloads = artifacts.downloads_for(cache, old.declared)
    for name, pin in new.pins.items():
        earlier = old.pins.get(name)
        if not earlier or earlier.origin or not (pin.origin or pin.private or old.declared.hashes):
            continue
        try:
            is_same = set(earlier.hashes) <= set(pin.hashes) or downloads.choose(earlier).sha256 in pin.hashes
        except JaxstackError:
            is_same = False
        if not is_same:
            yield f"{earlier.requirement} is not the {pin.requirement} that pip or uv would install"
