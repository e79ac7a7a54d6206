"""The errors that users see. The CLI turns them into a message and an exit status."""

import difflib
import re
from collections.abc import Iterable


class JaxstackError(Exception):
    """A build, a check or a tool failed."""

    exit_status = 1


class InputError(JaxstackError):
    """The command line or one of the user's files is wrong."""

    exit_status = 2


class CorruptCacheError(JaxstackError):
    """A cached file was damaged and has been removed, so doing the work again repairs it."""


class SourceChangedError(JaxstackError):
    """One of the user's files was saved after it was hashed. Nothing was cached under the earlier hash."""


def redact(text: str) -> str:
    """Hide the user name and password of every URL in `text`."""
    return re.sub(r"(?<=://)[^/\s]+@", "****@", text)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the valid choice nearest to `word`, or failing that the first few."""
    valid = list(choices)
    if nearest := difflib.get_close_matches(word.lower(), valid, n=1, cutoff=0.5):
        return f"Did you mean `{nearest[0]}`?"
    return f"Choose from: {', '.join(valid[:24])}{', ...' if len(valid) > 24 else ''}."
