""".dockerignore files."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from jaxstack.errors import InputError

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class Rules:
    """One .dockerignore, as Docker reads it: https://docs.docker.com/build/concepts/context/#syntax

    The Docker SDK's matcher is not used, as it ignores letter case and keeps what lies under `**/folder`.
    """

    folder: Path
    patterns: tuple[tuple[re.Pattern[str], bool], ...]
    """Each with whether it leaves paths out. False is for an exception, which starts with `!`."""

    def leaves_out(self, path: Path | str) -> bool:
        relative = str(path).removeprefix(str(self.folder)).lstrip("/")
        return next((out for pattern, out in reversed(self.patterns) if pattern.fullmatch(relative)), False)

    @property
    def has_exceptions(self) -> bool:
        return not all(out for _, out in self.patterns)


def read(file: Path) -> Rules:
    patterns = []
    try:
        for line in file.read_text("utf-8-sig").splitlines():
            if (text := line.strip()) and not line.startswith("#"):
                pattern = posixpath.normpath(text.removeprefix("!").strip()).lstrip("/")
                expression = re.sub(r"\\.|\[[^\]]+\]|\*\*/?|.", _translate, pattern)
                patterns.append((re.compile(f"{expression}(?:/.*)?", re.DOTALL), not text.startswith("!")))
    except (UnicodeError, re.error) as error:
        raise InputError(f"{file}: expected patterns in UTF-8 text: {error}") from None
    return Rules(file.parent, tuple(patterns))


def _translate(match: re.Match[str]) -> str:
    token = match[0]
    is_class = token.startswith("[") and len(token) > 1
    return token if is_class else _WILDCARDS.get(token) or re.escape(token[-1])
