"""Which wheels share a layer. See docs/architecture.md for the reasons."""

import zlib
from collections.abc import Mapping, Sequence

from jaxstack.errors import InputError

MAX_LAYERS = 64
OWN_LAYER_BYTES = 1 << 20
SHARED_LAYERS = 6
_TIERS = 3
_OTHER_LAYERS = 3
"""A workload's Debian packages, the image's own files, and the copied files."""


def groups(tier: Mapping[str, int], base_layers: int) -> list[tuple[str, ...]]:
    """One tier's packages (with their wheels' sizes) as layers.

    The result depends on that tier alone, so every stack that has the tier shares its layers. A small
    wheel's layer depends on its name alone, so one changed pin changes one layer.
    """
    room = (MAX_LAYERS - base_layers - _OTHER_LAYERS) // _TIERS
    if room < 1:
        raise InputError(
            f"the base has {base_layers} layers, and an image may have {MAX_LAYERS}. Flatten it."
        )
    shared = min(SHARED_LAYERS, (room + 1) // 2)
    by_size = sorted(tier, key=lambda name: (-tier[name], name))
    large = [name for name in by_size[: room - shared] if tier[name] >= OWN_LAYER_BYTES]
    buckets: dict[int, list[str]] = {}
    for name in sorted(by_size[len(large) :]):
        buckets.setdefault(zlib.crc32(name.encode()) % shared, []).append(name)
    return [(name,) for name in large] + [tuple(buckets[number]) for number in sorted(buckets)]


def ordered(grouped: Sequence[tuple[str, ...]], sizes: Mapping[str, int]) -> list[tuple[str, ...]]:
    """Large wheels first, biggest first. Shared layers keep their order whatever their sizes."""
    return sorted(grouped, key=lambda names: -sizes[names[0]] if _is_large(names, sizes) else 0)


def _is_large(names: tuple[str, ...], sizes: Mapping[str, int]) -> bool:
    return len(names) == 1 and sizes[names[0]] >= OWN_LAYER_BYTES
