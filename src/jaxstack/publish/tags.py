"""The names of tags."""

import re
from collections.abc import Iterable

_REV = re.compile(r"(.+)-rev([1-9][0-9]*)")
_OWN = re.compile(r"base-[0-9a-f]{12}|sha256-[0-9a-f]{64}.*")


def rev(stack: str, number: int) -> str:
    return f"{stack}-rev{number}"


def revs(tags: Iterable[str]) -> dict[str, list[int]]:
    """Each stack's rev numbers, highest first."""
    found: dict[str, list[int]] = {}
    for match in filter(None, map(_REV.fullmatch, tags)):
        found.setdefault(match[1], []).append(int(match[2]))
    return {stack: sorted(numbers, reverse=True) for stack, numbers in found.items()}


def base(digest: str) -> str:
    return f"base-{digest[7:19]}"


def experiment(stack: str, digest: str) -> str:
    """It is made of the digest, so it never moves. It keeps the image from being deleted as untagged."""
    return f"{stack}-exp-{digest[7:19]}"


def is_experiment(tag: str, stack: str) -> bool:
    return tag.startswith(f"{stack}-exp-")


def is_reserved(tag: str) -> bool:
    """Whether it has the form of a rev, a base's tag or a list of attachments."""
    return bool(_REV.fullmatch(tag) or _OWN.fullmatch(tag))
