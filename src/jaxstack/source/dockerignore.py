"""Which of a project's files may enter an image."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from jaxstack.cache import Cache
from jaxstack.errors import InputError

_NEVER = re.compile(r"\.git|\.env|\.env\..*|\.envrc|__pycache__")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class Rules:
    """One .dockerignore, as Docker reads it: https://docs.docker.com/build/concepts/context/#syntax

    The Docker SDK's matcher is not used, as it ignores letter case and keeps what lies under `**/folder`.
    """

    folder: Path
    patterns: tuple[tuple[re.Pattern[str], bool], ...]
    """Each with whether it leaves out (True) or takes back (False)."""

    def leaves_out(self, path: Path) -> bool:
        relative = str(PurePosixPath(path.relative_to(self.folder)))
        return next((out for pattern, out in reversed(self.patterns) if pattern.fullmatch(relative)), False)

    @property
    def takes_back(self) -> bool:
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
    return (
        token if token.startswith("[") and len(token) > 1 else _WILDCARDS.get(token) or re.escape(token[-1])
    )


def walk(root: Path, start: Path) -> Iterator[Path]:
    """The files, links and empty folders under `start` that neither its nor `root`'s .dockerignore names.

    Version control, .env files, virtual environments and what jaxstack itself writes are always left out.
    """
    tops = [top for top in dict.fromkeys([root, start]) if start.is_relative_to(top)]
    rules = [read(top / ".dockerignore") for top in tops if (top / ".dockerignore").is_file()]
    generated = {Cache.from_environment().root, *root.glob("images/jax[0-9]*-*")}

    def visit(folder: Path) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            is_folder = path.is_dir() and not path.is_symlink()
            if (
                _NEVER.fullmatch(path.name)
                or path in generated
                or (is_folder and (path / "pyvenv.cfg").exists())
            ):
                continue
            against = [each for each in rules if each.leaves_out(path)]
            if not against and not (is_folder and any(path.iterdir())):
                yield path
            elif is_folder and all(each.takes_back for each in against):
                yield from visit(path)

    return visit(start)
