"""URLs as users write them: with logins and `${VARIABLES}`, which are used but never stored or printed."""

import os
import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

from jaxstack.errors import InputError, hide

VARIABLE = re.compile(r"\$\{(\w+)\}")
LOGIN = re.compile(r"(https?://)[^/\s]+@([^/\s]+)")
OTHER_LOGIN = re.compile(r"(?<!ssh)://[^/\s]+@|ssh://[^/\s@]*:[^/\s]*@")
"""In a text without those logins: anything before a host, except for ssh's user name."""


def without_logins(text: str) -> str:
    return LOGIN.sub(r"\1\2", text)


def with_braces(text: str) -> str:
    """In the matrix, `$NAME` is short for `${NAME}`."""
    return re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", text) if "://" in text or text.startswith("$") else text


def expand(text: str) -> str:
    """Fill in the variables, each quoted as its place in the URL requires."""

    def substitute(match: re.Match[str]) -> str:
        if (value := os.environ.get(match[1])) is None:
            raise InputError(f"the variable {match[1]} is not set, and `{text}` needs it.")
        before, after = text[: match.start()], text[match.end() :]
        if not re.search(r"(://|\})\S*$", before):
            safe = value  # It is the start of the URL.
        elif re.search(r"://[^/]*$", before) and re.match(r"[^/]*@", after):
            safe = ":"
        else:
            safe = "" if "?" in before else "/:@+=,;!~*()&$"
        # A value that is percent-encoded already stays as it is.
        quoted = re.sub(r"%25([0-9A-Fa-f]{2})", r"%\1", quote(value, safe=safe))
        for spelling in filter(None, {value, quoted, unquote(quoted), without_logins(quoted)}):
            hide(spelling, match[0].replace("\\", ""))
        return quoted

    return VARIABLE.sub(substitute, text)


def restore_variables(url: str, templates: Iterable[str]) -> str:
    """`url`, which a tool printed, with the variables of the template that it was made from put back."""
    for template in templates:
        # A git reference has become a commit, so only the repository is compared.
        start = template.partition("#")[0]
        if "git+" in template and not re.search(r"://[^/]*@[^@]*$", start):
            start = re.sub(r"@[^@]*$", "", start)
        if VARIABLE.search(start):
            place, mark, rest = re.match(r"(.*?)(@\w{40,}|#|$)(.*)", url).groups()  # type: ignore[union-attr]
            if _normalize(place) == _normalize(without_logins(expand(start))):
                return start + mark + rest
    return url


def _normalize(url: str) -> str:
    return unquote(url).lower().removesuffix("/")
