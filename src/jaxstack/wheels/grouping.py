"""Which wheels share a layer. See docs/reference/architecture.md for the reasons."""

import zlib
from collections.abc import Collection, Mapping, Sequence

from jaxstack.errors import InputError

MAX_LAYERS = 64
"""Further layers of copied files, tools and steps come on top. Docker and containerd stop near 127."""
OWN_LAYER_BYTES = 1 << 20
SHARED_LAYERS = 6
LOCAL_LAYERS = 4
_TIERS = 3
_OTHER_LAYERS = 3
"""A workload's Debian packages, the image's own files, and the copied files."""


def split(
    tier: Mapping[str, int], base_layers: int, built: Collection[str] = (), local: Collection[str] = ()
) -> list[tuple[str, ...]]:
    """One tier's packages (with their wheels' sizes) as layers.

    The result depends on that tier alone, so every stack that has the tier shares its layers. A small
    wheel's layer depends on its name alone, so one changed pin changes one layer. Wheels that are `built`
    from source lie apart, so that another pin's change does not need them built again. Of those, the
    `local` ones change with every edit, and each gets a layer while there are few.
    """
    room = (MAX_LAYERS - base_layers - _OTHER_LAYERS) // _TIERS
    if room < 1:
        raise InputError(
            f"the base has {base_layers} layers, and an image may have {MAX_LAYERS}. Flatten it."
        )
    apart: list[tuple[str, ...]] = []
    if room > 2 * (LOCAL_LAYERS + 1):
        own, fixed = sorted(set(tier) & set(local)), sorted(set(tier) & set(built) - set(local))
        apart = _spread(fixed, 1) + (
            [(name,) for name in own] if len(own) <= LOCAL_LAYERS else _spread(own, LOCAL_LAYERS)
        )
    room -= len(apart)
    shared = min(SHARED_LAYERS, (room + 1) // 2)
    by_size = sorted(set(tier).difference(*apart), key=lambda name: (-tier[name], name))
    large = [name for name in by_size[: room - shared] if tier[name] >= OWN_LAYER_BYTES]
    return [(name,) for name in large] + _spread(by_size[len(large) :], shared) + apart


def _spread(names: Sequence[str], layers: int) -> list[tuple[str, ...]]:
    buckets: dict[int, list[str]] = {}
    for name in sorted(names):
        buckets.setdefault(zlib.crc32(name.encode()) % layers, []).append(name)
    return [tuple(buckets[number]) for number in sorted(buckets)]


def sort(
    grouped: Sequence[tuple[str, ...]], sizes: Mapping[str, int], local: Collection[str] = ()
) -> list[tuple[str, ...]]:
    """Large wheels first, biggest first, and local ones last. The others keep their order."""
    return sorted(
        grouped, key=lambda names: (names[0] in local, -sizes[names[0]] if _is_large(names, sizes) else 0)
    )


def _is_large(names: tuple[str, ...], sizes: Mapping[str, int]) -> bool:
    return len(names) == 1 and sizes[names[0]] >= OWN_LAYER_BYTES
