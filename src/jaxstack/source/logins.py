"""Finding URLs that have a login written into them."""

import codecs
import re
from itertools import chain
from typing import Literal

Use = Literal["login", "password"]
"""A login for fetching packages or source, which no job needs; or a password in other settings."""

_BEFORE_HOST = re.compile(r"://([^\s/?#\"'`]+)@[\w\[$]")
_IN_QUERY = re.compile(r"[?&](?:\w*token|password|sig)=([^\s&#\"'`]+)")
_PACKAGING_FILE = re.compile(
    r"""/(
        [^/]*(requirements|constraints)[^/]*(/[^/]+)?\.(txt|in) | (pyproject|uv|pylock[^/]*|poetry)\.toml
        | [^/]+\.lock | Pipfile | setup\.cfg | pip\.(conf|ini) | stacks\.yaml | \.gitmodules | \.(conda|npm)rc
    )$""",
    re.VERBOSE,
)
_PACKAGING_LINE = re.compile(
    r"index[-_]url|find[-_]links|^\s*-[if] |\b(pip3?|uv) (install|add)|git\+|git clone|^Requires-Dist:",
    re.IGNORECASE,
)
_SETTINGS_FILE = re.compile(
    r"""(
        \.(cfg|conf|config|gin|in|ini|json|properties|sh|sbatch|toml|ya?ml) | /\.[^/]*(rc|config)
        | \.git/config | /[^/]*(Dockerfile|Makefile)[^/]* | /[^/]*(settings|config)[^/]*\.py
    )$""",
    re.VERBOSE,
)
_VARIABLE = re.compile(r"\$[A-Z_a-z]\w*|\$?\{.*\}|\$\(.*\)|<.*>|\[.*\]|%(\(\w+\))?s|%[A-Z_]+%|\*+|\.\.\.")
_EXAMPLE = re.compile(r"(?i:(your|my)[-_a-z]*|x+)|[A-Z_]*(KEY|PASS|PAT|SECRET|TOKEN)[A-Z_]*")
_EXAMPLE_LOGIN = re.compile(
    r"(user(name)?|foo):(pass(w(or)?d)?|pwd?|token|secret|bar)|(.*):\6", re.IGNORECASE
)
_USER_NAME = re.compile(r"[a-z_][a-z0-9._-]{0,19}|[A-Za-z]{1,19}")


def find(path: str, content: bytes) -> Use | None:
    """The worst use of a login in a file. In code, data and prose, only lines that fetch packages count."""
    # PowerShell writes UTF-16, which pip reads.
    is_wide = content.startswith(codecs.BOM_UTF16_LE)
    if not is_wide and (b"://" not in content or b"\0" in content[:1024]):
        return None
    text, has_password = content.decode("utf-16" if is_wide else "utf-8-sig", "replace"), False
    is_packaging_file = bool(_PACKAGING_FILE.search(path))
    for match in chain(_BEFORE_HOST.finditer(text), _IN_QUERY.finditer(text)):
        before = text[max(0, match.start() - 200) : match.start()].rpartition("\n")[2]
        is_query = match.re is _IN_QUERY
        login = re.sub(r"\$\{[^}]*\}", "${NAME}", match[1])  # `${NAME:-}` has a colon.
        if not _is_real(f":{login}" if is_query else login, before, is_packaging_file):
            continue
        # A badge's or a document's link may have a token in its query that is meant to be shared.
        if _PACKAGING_LINE.search(before) or (is_packaging_file and not is_query):
            return "login"
        has_password |= not is_query and ":" in login and bool(_SETTINGS_FILE.search(path))
    return "password" if has_password else None


def _is_real(login: str, before: str, is_packaging_file: bool) -> bool:
    """Whether it holds a secret, and not a variable or an example. `before` is the start of its line."""
    user, _, secret = login.partition(":")
    if secret in ("", "x-oauth-basic"):  # A token may stand in the user name's place.
        secret = user if before.endswith(("http", "https")) and not _USER_NAME.fullmatch(user) else ""
    if not secret or _VARIABLE.fullmatch(secret):
        return False
    is_in_force = is_packaging_file and not before.lstrip().startswith("#")
    return is_in_force or not (_EXAMPLE.fullmatch(secret) or _EXAMPLE_LOGIN.fullmatch(login))
