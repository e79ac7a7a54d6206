"""A local package's source, as `pip wheel` would see it, less what the ignore rules leave out."""

import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from jaxstack.cache import Cache, key_of
from jaxstack.matrix import Stack
from jaxstack.source import copying, git
from jaxstack.source.files import File
from jaxstack.source.selection import Selector
from jaxstack.source.walk import Walker

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_READS_GIT = re.compile(r"scm|vcs|version(eer|ingit)|dynamic.versioning|git.versioning|\bpbr\b|[\"']git\b")
_OUTSIDE = re.compile(r"""(?:["']|[=:] *)((?:\.\./)+[^"'\s*,]+)""")
_LEFT_BY_BUILDS = (
    "build/lib*",
    "build/bdist.*",
    "build/temp.*",
    "build/scripts-*",
    "*.egg-info",
    "*/*.egg-info",
)


@dataclass(frozen=True)
class LocalPackage:
    files: tuple[File, ...]
    path: str
    """The project's folder, or its archive, among the files."""
    left_out: tuple[str, ...] = ()
    history: git.History | None = None
    """If the build backend may read it."""

    @property
    def digest(self) -> str:
        past = self.history and (self.history.tags, self.history.state, self.history.is_cut_short)
        return key_of(self.path, past, [file.identity for file in self.files])

    def write_under(self, folder: Path) -> Path:
        """Make a copy to build from, and return the project's folder or archive in it."""
        for file in self.files:
            file.write_under(folder)
        if self.history:
            git.copy_history(self.history.top, folder / self.path.partition("/")[0])
        return folder / self.path


def read(cache: Cache, stack: Stack, path: str, name: str) -> LocalPackage:
    """The package at `path` from the matrix's folder, with its files under `name`/."""
    start = Path(os.path.normpath(stack.root / path))
    where, named = stack.where("packages"), {str(start), *copying.named_paths(stack)}
    if start.is_file():
        selector = Selector(cache, Walker(stack.root, where, named), for_wheel=True)
        selector.take(start, f"{name}/{start.name}")
        return LocalPackage(selector.finish(f"package {path}").files, f"{name}/{start.name}")

    start = start.resolve()
    settings = "\n".join(
        (start / each).read_text("utf-8", "replace") for each in PROJECT_FILES if (start / each).is_file()
    )
    # A project may take files from above its own folder, such as a README or shared code.
    mentioned = {Path(os.path.normpath(start / each)) for each in _OUTSIDE.findall(settings)}
    outside = [each for each in sorted(mentioned) if each.exists() and not start.is_relative_to(each)]
    repository = git.find_top(start) if _READS_GIT.search(settings) else None
    top = Path(os.path.commonpath([start, *outside]))
    history = git.read_history(repository) if repository and top.is_relative_to(repository) else None
    top = history.top if history else top

    def inside(source: Path) -> str:
        return posixpath.normpath(f"{name}/{source.relative_to(top)}")

    walker = Walker(stack.root.resolve(), where, {str(start), *named}, _list_leftovers(start))
    selector = Selector(cache, walker, for_wheel=True)
    for source in (start, *outside):
        selector.take(source, inside(source))
    selection = selector.finish(f"package {path}")
    return LocalPackage(selection.files, inside(start), selection.left_out, history)


def _list_leftovers(project: Path) -> set[str]:
    """What earlier builds left in the folder. A package of the project may be called `build` too."""
    found = {str(each) for pattern in _LEFT_BY_BUILDS for each in project.glob(pattern)}
    return found - {str(each.parent) for each in project.glob("build/*/__init__.py")}
