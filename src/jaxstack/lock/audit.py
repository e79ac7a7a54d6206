"""Finding, in a lock that jaxstack 0.2.0 wrote, a public package that stands in for a private one."""

import os

from jaxstack.cache import Cache, Table, key_of
from jaxstack.errors import JaxstackError
from jaxstack.host import progress
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Stack
from jaxstack.pins import artifacts
from jaxstack.pins.format import Pin

_PASSED = Table("audited-locks", bool)


def is_due(cache: Cache, locks: Locks) -> bool:
    """A lock is audited once on each machine."""
    return locks.is_from_0_2_0 and not cache.get(_PASSED, _key(locks))


def record_pass(cache: Cache, locks: Locks) -> None:
    cache.put(_PASSED, _key(locks), True)


def _key(locks: Locks) -> str:
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("PIP_", "UV_")))
    return key_of(str(locks.packages), locks.declared.settings, settings)


def has_private_sources(locks: Locks) -> bool:
    """Without any, this machine cannot tell a substitute."""
    from jaxstack.index.client import Index

    index, declared = Index(locks.declared.sources), locks.declared
    sources = index.sources
    has_choice = sources.first or sources.extra or sources.find_links or sources.explicit or index.fallback
    # One index alone can hold private files beside public ones, unless it is the public index.
    return bool(has_choice or declared.settings or declared.projects or sources.default != index.public)


def warn_of_substitutes(cache: Cache, stack: Stack, old: Locks, new: Locks) -> bool:
    """Name each package that a lock from 0.2.0 took from another origin than `new`. Returns if any did."""
    downloads = artifacts.open_downloads(cache, old.declared)

    def is_substitute(earlier: Pin, pin: Pin) -> bool:
        if earlier.origin or not (pin.origin or pin.private or old.declared.hashes):
            return False
        try:
            return not ({*earlier.hashes} <= {*pin.hashes} or downloads.choose(earlier).sha256 in pin.hashes)
        except JaxstackError:
            return True

    shared = [name for name in new.pins if name in old.pins and old.is_from_0_2_0]
    for name in (found := [name for name in shared if is_substitute(old.pins[name], new.pins[name])]):
        progress.say(
            f"warning: the lock of {stack.name} held a substitute: {old.pins[name].requirement} is not the "
            f"{new.pins[name].requirement} that pip or uv would install. Images built from it have the wrong "
            "package."
        )
    return bool(found)
