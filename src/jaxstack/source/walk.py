"""The files under a path, less by-products and what the ignore rules leave out."""

# Paths are plain strings here, as this runs for each of a hundred thousand files.

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from jaxstack.cache import ENTRIES
from jaxstack.errors import InputError
from jaxstack.source import dockerignore, git, outputs

Found = dict[str, tuple[str, os.stat_result]]
"""The host's path and status of each file or link, by the path that it is to get."""
_Rules = Sequence[dockerignore.Rules]
_Ignored = Collection[str] | None
"""The paths that git ignores. None until a repository or a .gitignore is met."""

_BY_PRODUCTS = frozenset({".git", "__pycache__"})
_ENV_FILE = re.compile(r"\.env|\.env\..*|\.envrc")
_ENVIRONMENT_MARKERS = {"pyvenv.cfg", "conda-meta"}


@dataclass
class Walker:
    """Empty folders are left out, as git keeps none and a clone would lack them."""

    root: Path
    """The matrix's folder."""
    where: str
    named: Collection[str] = ()
    """The host's paths that the matrix names."""
    skipped: Collection[str] = ()
    left_out: list[str] = field(default_factory=list)
    """The host's paths that are ignored or empty. A folder stands for its content."""
    repositories: set[Path] = field(default_factory=set)
    """The top folders of the git repositories that hold what was gathered."""

    def gather(self, start: Path, target: str, *, by_name: bool = True) -> Found:
        """A folder that is asked for `by_name` is taken even if the ignore rules cover all of it."""
        top = git.find_top(start.resolve())
        self.repositories.update([top] if top else [])
        if not start.is_dir():
            return {target: (str(start), start.stat())}
        rules, before = self._read_dockerignores(start), len(self.left_out)
        ignored: _Ignored = None
        if top:
            ignored = self._ask_git(start, rules)
        elif start != self.root and start.is_relative_to(self.root) and (self.root / ".gitignore").exists():
            ignored = git.list_ignored_outside_git(self.root)
        if ignored and not {str(start), *map(str, start.parents)}.isdisjoint(ignored):
            ignored = None  # Only the .gitignore files inside the folder count then.
        found: Found = {}
        self._visit(str(start), target, rules, ignored, found, is_start=True)
        if by_name and not found and start != self.root:
            del self.left_out[before:]
            own = [each for each in rules if each.folder == start]
            self._visit(str(start), target, own, None, found, is_start=True)
        return found

    def drop_by_products(self, paths: Sequence[Path], top: Path) -> list[Path]:
        """Those of the paths that a walk from `top` would reach if there were no ignore rules."""

        @cache
        def list_by_products(folder: Path) -> Collection[str]:
            return self._list_by_products(str(folder), {each.name for each in folder.iterdir()})

        @cache
        def is_reached(path: Path) -> bool:
            if top not in path.parents:
                return True
            return is_reached(path.parent) and path.name not in list_by_products(path.parent)

        return list(filter(is_reached, paths))

    def make_ignore_test(self, folder: Path) -> Callable[[Path], bool]:
        """Tells whether a rule leaves out `folder`, or a path in it."""
        real, rules = folder.resolve(), self._read_dockerignores(self.root)
        by_git = _relocate(folder, git.list_ignored(real)) if git.find_top(real) else set()
        if not git.find_top(real) and folder.is_relative_to(self.root):
            by_git = git.list_ignored_outside_git(self.root)
        return lambda path: (
            bool(_ENV_FILE.fullmatch(path.name))
            or not by_git.isdisjoint(map(str, (path, *path.parents)))
            or any(path.is_relative_to(each.folder) and each.leaves_out(path) for each in rules)
        )

    def refuse_absent(
        self,
        folder: Path,
        is_wanted: Callable[[git.Absent], bool] = lambda _: True,
        rules: _Rules | None = None,
    ) -> None:
        """Stop if a clone would give files under `folder` that this work tree cannot."""
        if not git.find_top(real := folder.resolve()):
            return
        rules = self._read_dockerignores(folder) if rules is None else rules
        missed = [
            (os.path.relpath(path, self.root), absent.why)
            for absent in filter(is_wanted, git.list_absent(real))
            for path in [folder / absent.name]
            if not (
                any(each.leaves_out(path) for each in rules)
                or _ENV_FILE.fullmatch(path.name)
                or not _BY_PRODUCTS.isdisjoint(absent.name.split("/"))
                or outputs.is_stack_folder(path.parent)
            )
        ]
        if missed:
            others = ", ".join(path for path, _ in missed[1:6]) + (", ..." if missed[6:] else "")
            raise InputError(
                f"{self.where}: {' '.join(missed[0])}. If the image does not need it, add it to "
                ".dockerignore." + (f" Also absent: {others}" if others else "")
            )

    def _ask_git(self, folder: Path, rules: _Rules) -> set[str]:
        self.refuse_absent(folder, rules=rules)
        return _relocate(folder, git.list_ignored(folder.resolve()))

    def _read_dockerignores(self, start: Path) -> list[dockerignore.Rules]:
        tops = [top for top in dict.fromkeys([self.root, start]) if start.is_relative_to(top)]
        return [dockerignore.read(top / ".dockerignore") for top in tops if (top / ".dockerignore").is_file()]

    def _list_by_products(self, folder: str, names: Collection[str]) -> Collection[str]:
        """The names in a folder that tools made, and that are not worth a mention."""
        if folder not in self.named and (
            (not _ENVIRONMENT_MARKERS.isdisjoint(names) and folder != str(self.root))
            or ("oci-layout" in names and outputs.is_exported_layout(Path(folder)))
        ):
            return names
        generated = outputs.list_generated(Path(folder)) if "/images/jax" in folder else ()
        partial = [name for name in names if name[0] == "." and outputs.PARTIAL.fullmatch(name)]
        return _BY_PRODUCTS.union(ENTRIES if ENTRIES[0] in names else generated, partial)

    def _visit(
        self, folder: str, target: str, rules: _Rules, ignored: _Ignored, found: Found, is_start: bool = False
    ) -> None:
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing}
        if not (names := sorted(entries.keys() - self._list_by_products(folder, entries))):
            if not entries and not any(each.leaves_out(folder) for each in rules):
                self.left_out.append(folder)
            return
        # `gather` has asked git about the folder at which the walk starts.
        if ignored is None or (".git" in entries and not is_start):
            ignored = self._read_ignored(folder, entries, rules, ignored)
        prefix = folder.rstrip("/")
        for name in names:
            entry, path, inside = entries[name], f"{prefix}/{name}", f"{target}/{name}"
            if path in self.skipped:
                continue
            is_folder = entry.is_dir(follow_symlinks=False)
            if _is_ignored(name, path, is_folder, rules, ignored):
                # Environments and tools' caches are not worth a mention.
                if not any(Path(path, each).exists() for each in (*_ENVIRONMENT_MARKERS, "CACHEDIR.TAG")):
                    self.left_out.append(path)
            elif is_folder:
                self._visit(path, inside, rules, ignored, found)
            else:
                found[inside] = (path, entry.stat(follow_symlinks=False))

    def _read_ignored(self, folder: str, names: Collection[str], rules: _Rules, outer: _Ignored) -> _Ignored:
        """A repository has its own rules. Outside any, the topmost .gitignore starts them."""
        if ".git" in names and git.is_top(Path(folder)):
            self.repositories.add(Path(folder).resolve())
            return self._ask_git(Path(folder), rules)
        if outer is None and ".gitignore" in names:
            return git.list_ignored_outside_git(Path(folder))
        return outer


def _is_ignored(name: str, path: str, is_folder: bool, rules: _Rules, ignored: _Ignored) -> bool:
    if (ignored and path in ignored) or (name[0] == "." and _ENV_FILE.fullmatch(name)):
        return True
    for each in rules:  # noqa: SIM110, as a generator would cost a call for each file
        # An exception may bring back some of a folder's files, so the folder is entered.
        if each.leaves_out(path) and not (is_folder and each.has_exceptions):
            return True
    return False


def _relocate(folder: Path, paths: set[str]) -> set[str]:
    """git gives real paths. Spell them through any links in `folder`."""
    real = str(folder.resolve())
    return paths if str(folder) == real else {str(folder) + path.removeprefix(real) for path in paths}
