"""Finding where a row of candidates turns from one result to the other, in few trials."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def halve(candidates: Sequence[T], has_turned: Callable[[T], bool | None]) -> T | None:
    """The first candidate that has turned, if any has. One that gives None is skipped."""
    left, found = list(candidates), None
    while left:
        middle = len(left) // 2
        if (turned := has_turned(left[middle])) is None:
            del left[middle]
        elif turned:
            left, found = left[:middle], left[middle]
        else:
            left = left[middle + 1 :]
    return found


def find_nearest(candidates: Sequence[T], has_turned: Callable[[T], bool | None]) -> T | None:
    """Like `halve`, for a turn that is likely near the start: it looks 1, 2, 4... ahead first."""
    start, place = 0, 0
    while start < len(candidates):
        place = min(place, len(candidates) - 1)
        if has_turned(candidates[place]):
            earlier = halve(candidates[start:place], has_turned)
            return candidates[place] if earlier is None else earlier
        start, place = place + 1, 2 * place + 1
    return None
