"""The kinds of single value that a matrix holds. Each function returns the usual spelling or says why not."""

import datetime
import posixpath
import re
from collections.abc import Callable
from functools import cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from jaxstack.errors import suggest

ANY_DATE = "any"
"""In `dates`: take this package's files whatever their upload time, or if they have none."""

_YES, _NO = ("true", "yes", "on", "t", "y", "1"), ("false", "no", "off", "f", "n", "0")
_MIDNIGHT = r"([T ]0?0:00(:00(\.0+)?)? ?(Z|UTC|\+00:?00)?)?"


def one_of(what: str, *choices: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if (choice := text.strip().lower()) not in choices:
            raise ValueError(f"`{text}` is not a known {what}. {suggest(text, choices)}")
        return choice

    return check


def matching(what: str, pattern: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {what}.")
        return text

    return check


def boolean(text: str) -> bool:
    if (word := text.strip().lower()) not in _YES + _NO:
        raise ValueError(f"`{text}` is neither true nor false.")
    return word in _YES


def count(text: str, unit: str = "") -> int:
    if not (match := re.fullmatch(r"\+?([0-9]+(_[0-9]+)*)(\.0+)?", text.strip())) or not int(match[1]):
        raise ValueError(f"`{text}` is not a whole number{unit} above 0.")
    return int(match[1])


def seconds(text: str) -> int:
    return count(text, " of seconds")


def check_devices(devices: int, processes: int) -> None:
    """Those of a rehearsal, in all of its processes together."""
    if devices > 4096 or processes > 16:
        raise ValueError("a rehearsal has at most 4,096 devices and 16 processes.")
    if devices % processes:
        raise ValueError(f"{processes} processes cannot share {devices} devices equally.")


def version(text: str) -> str:
    try:
        parsed = Version(text)
    except InvalidVersion:
        raise ValueError(f"`{text}` is not a version. Write one such as 0.7.0.") from None
    return f"{parsed}.0" if re.fullmatch(r"\d+\.\d+", str(parsed)) else str(parsed)


def date(text: str) -> str:
    match = re.fullmatch(rf"(\d{{4}})[-/.](\d\d?)[-/.](\d\d?){_MIDNIGHT}", text.strip())
    if not (match := match or re.fullmatch(r"(20\d\d)(\d\d)(\d\d)", text.strip())):
        raise ValueError(f"`{text}` is not a day written as year, month, day. Write one such as 2025-08-09.")
    try:
        return datetime.date(int(match[1]), int(match[2]), int(match[3])).isoformat()
    except ValueError as error:
        raise ValueError(f"`{text}` is not a date: {error}.") from None


def date_or_any(text: str) -> str:
    return ANY_DATE if text.strip().lower() == ANY_DATE else date(text)


def package_name(text: str) -> str:
    try:
        return canonicalize_name(text.strip(), validate=True)
    except ValueError:
        raise ValueError(f"{text!r} is not a package name.") from None


def is_location(text: str) -> bool:
    """Whether a requirement is a bare URL or path, with no name before it."""
    return bool(
        re.match(r"[a-z][a-z0-9+]*://|file:|(git\+)?\$\{|[./]|[\w.-]+/|\S+\.(whl|zip|tar\.gz)$", text)
    )


@cache  # Every stack repeats the matrix's packages.
def requirement(text: str) -> str:
    text = text.strip()
    if not text.isprintable():
        raise ValueError(f"{text!r} is not a requirement: it must be one line.")
    if is_location(text):
        return text
    try:
        return str(Requirement(text))
    except InvalidRequirement as error:
        hint = " Inside [...] a comma ends the item, so quote it." if re.match(r"[<>=!~]", text) else ""
        raise ValueError(f"`{text}` is not a requirement: {str(error).splitlines()[0]}.{hint}") from None


def line(text: str) -> str:
    """A Dockerfile's ENV and LABEL have no way to write a line break."""
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text):
        raise ValueError(f"{text!r} has a line break or control character, which an image cannot hold here.")
    return text


def image_path(text: str) -> str:
    if not line(text).startswith("/"):
        raise ValueError(f"`{text}` must be an absolute path in the image, such as /app/src.")
    return posixpath.normpath("/" + text.lstrip("/")).rstrip("/") + ("/" if text.endswith("/") else "")
