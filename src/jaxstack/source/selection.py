"""Which of the files under a path may enter an image."""

# Paths are plain strings here, as this runs for each of a hundred thousand files.

import os
import re
import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxstack.cache import ENTRIES, Cache
from jaxstack.errors import InputError
from jaxstack.source import dockerignore, files, git, hashes, outputs
from jaxstack.source.files import File

_BY_PRODUCTS = (".git", "__pycache__")
_VARIABLES = re.compile(r"\.env|\.env\..*|\.envrc")
_NOT_SOURCE = {"pyvenv.cfg", "conda-meta"}
"""A folder that holds one of these is an environment."""


@dataclass(frozen=True)
class Selection:
    files: tuple[File, ...] = ()
    left_out: tuple[str, ...] = ()
    """The host's paths that an ignore rule keeps out. A folder stands for its content."""


@dataclass
class Selector:
    """Takes files for one entry of the matrix."""

    cache: Cache
    root: Path
    """The matrix's folder."""
    where: str
    named: Collection[str] = ()
    """The host's paths that the matrix names. They may be secrets."""
    links_leave: Path | None = None
    """A link that leads out of this folder is replaced by what it points to."""
    skipped: Collection[str] = ()
    _found: dict[str, tuple[str, os.stat_result]] = field(default_factory=dict)
    _left_out: list[str] = field(default_factory=list)

    def take(self, start: Path, target: str) -> None:
        """Take a path that is asked for by name, whatever the ignore rules say about it as a whole."""
        if not start.is_dir():
            self._found[target] = (str(start), start.stat())
            return
        rules, before = self._docker_rules(start), (len(self._found), len(self._left_out))
        real = start.resolve()
        ignored: Collection[str] | None = None
        if git.top_of(real):
            ignored = self._as_under(start, real, git.ignored(real))
        elif start != self.root and start.is_relative_to(self.root) and (self.root / ".gitignore").exists():
            ignored = git.ignored_outside_git(self.root)
        if ignored and not {str(start), *map(str, start.parents)}.isdisjoint(ignored):
            ignored = None  # Only the .gitignore files inside the folder count then.
        self._visit(str(start), target, rules, ignored, (real,))
        if len(self._found) == before[0] and start != self.root:
            # The rules from above the folder leave out all of it, and yet it is asked for.
            del self._left_out[before[1] :]
            self._visit(str(start), target, [each for each in rules if each.folder == start], None, (real,))

    def take_matches(self, matches: Sequence[Path], folder: str) -> None:
        """Take a glob's matches into `folder`. The ignore rules apply, unless they cover every match."""
        by_git = git.ignored(self.root) if git.top_of(self.root) else git.ignored_outside_git(self.root)
        rules = self._docker_rules(self.root)

        def is_ignored(path: Path) -> bool:
            return (
                bool(_VARIABLES.fullmatch(path.name))
                or not by_git.isdisjoint(map(str, (path, *path.parents)))
                or any(each.leaves_out(path) for each in rules)
            )

        usable = [path for path in matches if path.name not in _BY_PRODUCTS]
        usable = [path for path in usable if not any((path / name).exists() for name in _NOT_SOURCE)]
        kept = [path for path in usable if not is_ignored(path)] or usable
        self._left_out += map(str, sorted(set(usable) - set(kept)))
        for path in kept:
            # As with Docker's COPY, a folder that matches gives its content.
            self.take(path, folder if path.is_dir() else f"{folder}/{path.name}")

    def selection(self, name: str) -> Selection:
        regular = {path: status for path, status in self._found.values() if stat.S_ISREG(status.st_mode)}
        facts = hashes.of(self.cache, f"{self.root} {name}", regular)
        taken = []
        for target, (path, status) in self._found.items():
            if path not in facts:
                taken.append(files.of_host(target.lstrip("/"), Path(path), self.where))
                continue
            _, size, sha256, kind = facts[path]
            mode = 0o755 if status.st_mode & 0o100 else 0o644
            if kind == "secret" and path not in self.named:
                self._refuse_unless_tracked(Path(path))
            if kind != "output" or path in self.named:
                taken.append(File(target.lstrip("/"), path, mode, hashed=(size, sha256)))
        return Selection(tuple(taken), tuple(path for path in self._left_out if path not in self.named))

    def _refuse_unless_tracked(self, path: Path) -> None:
        if str(real := path.resolve()) not in git.tracked(real.parent):
            raise InputError(
                f"{self.where}: {os.path.relpath(path, self.root)} looks like a private key or credentials, "
                "and git does not track it. Add it to .gitignore or .dockerignore. If the image must hold "
                "it, name it in `copy`."
            )

    def _docker_rules(self, start: Path) -> list[dockerignore.Rules]:
        tops = [top for top in dict.fromkeys([self.root, start]) if start.is_relative_to(top)]
        return [dockerignore.read(top / ".dockerignore") for top in tops if (top / ".dockerignore").is_file()]

    def _as_under(self, shown: Path, real: Path, paths: set[str]) -> set[str]:
        """git's paths, as they read through the link `shown`."""
        return paths if shown == real else {str(shown) + path.removeprefix(str(real)) for path in paths}

    def _visit(
        self,
        folder: str,
        target: str,
        rules: Sequence[dockerignore.Rules],
        ignored: Collection[str] | None,
        entered: tuple[Path, ...],
    ) -> None:
        """`ignored` is None until a repository or a .gitignore is met."""
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing}
        if folder not in self.named and not _NOT_SOURCE.isdisjoint(entries) and folder != str(self.root):
            return
        if "oci-layout" in entries and folder not in self.named and outputs.is_exported_layout(Path(folder)):
            return
        is_top = ".git" in entries and git.is_top(Path(folder))
        if is_top and (ignored is None or Path(folder).resolve() != entered[-1]):
            real = Path(folder).resolve()
            ignored = self._as_under(Path(folder), real, git.ignored(real))
        elif ignored is None and ".gitignore" in entries:
            ignored = git.ignored_outside_git(Path(folder))
        generated = outputs.generated_in(Path(folder)) if "/images/jax" in folder else ()
        generated = ENTRIES if ENTRIES[0] in entries else generated
        for name in sorted(entries):
            entry, path, inside = entries[name], f"{folder.rstrip('/')}/{name}", f"{target}/{name}"
            if name in _BY_PRODUCTS or name in generated or path in self.skipped:
                continue
            if name[0] == "." and outputs.PARTIAL.fullmatch(name):
                continue
            is_folder = entry.is_dir(follow_symlinks=False)
            against = [each for each in rules if each.leaves_out(path)]
            if (
                (ignored and path in ignored)
                or (name[0] == "." and _VARIABLES.fullmatch(name))
                or (against and not (is_folder and all(each.takes_back for each in against)))
            ):
                self._note_left_out(path)
            elif is_folder and not _is_empty(path):
                self._visit(path, inside, rules, ignored, entered)
            elif against:
                continue
            elif entry.is_symlink() and self.links_leave:
                self._follow(Path(path), inside, entered)
            else:
                self._found[inside] = (path, entry.stat(follow_symlinks=False))

    def _note_left_out(self, path: str) -> None:
        """Environments and tools' caches are not worth a mention."""
        if not any(Path(path, name).exists() for name in (*_NOT_SOURCE, "CACHEDIR.TAG")):
            self._left_out.append(path)

    def _follow(self, link: Path, target: str, entered: tuple[Path, ...]) -> None:
        assert self.links_leave
        real = Path(os.path.realpath(link))
        stays = real.is_relative_to(self.links_leave.resolve()) and entered[1:] == ()
        if not real.exists():
            self._left_out.append(str(link))
        elif stays and not link.readlink().is_absolute():
            self._found[target] = (str(link), link.lstat())
        elif not real.is_dir():
            if git.top_of(real.parent) and git.ignored(real):
                self._left_out.append(str(link))
            else:
                self._found[target] = (str(real), real.stat())
        elif any(each.is_relative_to(real) for each in (*entered, link.parent.resolve())):
            raise InputError(
                f"{self.where}: {link} links to a folder that holds it. Add it to .dockerignore."
            )
        else:
            ignored = git.ignored(real) if git.top_of(real) else None
            if ignored and str(real) in ignored:
                self._left_out.append(str(link))
            else:
                self._visit(str(real), target, self._docker_rules(real), ignored, (*entered, real))


def _is_empty(folder: str) -> bool:
    with os.scandir(folder) as listing:
        return next(listing, None) is None
