"""The user's files from several paths as one set: with no clash, no broken link and no secret."""

import filecmp
import os
import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from jaxstack.cache import Cache
from jaxstack.errors import InputError
from jaxstack.source import files, git, hashes, kinds
from jaxstack.source.files import File
from jaxstack.source.walk import Found, Walker

_IN_FOLDER, _MATCHED, _NAMED = range(3)
"""How exactly a file was asked for. As with COPY lines, a later file replaces one that came in a folder, and
a named one replaces a glob's match. Any other two files for one path are an error."""


@dataclass(frozen=True)
class Selection:
    files: tuple[File, ...] = ()
    left_out: tuple[str, ...] = ()
    """The host's paths that are ignored or empty. A folder stands for its content."""


class Selector:
    def __init__(self, cache: Cache, walker: Walker, *, for_wheel: bool = False) -> None:
        """With `for_wheel`, a build backend picks from the files, and its wheel is looked at for logins."""
        self._cache, self._walker, self._for_wheel = cache, walker, for_wheel
        self._found: Found = {}
        self._ranks: dict[str, int] = {}
        self._tops: set[str] = set()
        """Where each named or matched path went."""

    def take(self, start: Path, target: str) -> bool:
        """Returns whether there was anything to take."""
        self._tops.add(target)
        return self._merge(self._walker.gather(start, target), _IN_FOLDER if start.is_dir() else _NAMED)

    def take_matches(self, matches: Sequence[Path], top: Path, folder: str) -> bool:
        """Take a glob's matches under `top` into `folder`. The ignore rules apply, unless they cover all."""
        walker, real_top = self._walker, top.resolve()
        usable, is_ignored = walker.drop_by_products(matches, top), walker.make_ignore_test(top)
        kept = [path for path in usable if not is_ignored(path)]
        walker.left_out += map(str, sorted(set(usable) - set(kept))) if kept else []
        has_any = False
        for path in kept or usable:
            # As with Docker's COPY, a folder that matches gives its content.
            target = folder if path.is_dir() else f"{folder}/{path.name}"
            self._tops.add(target)
            above = path.parent
            is_behind_link = top in path.parents and above.resolve() != real_top / above.relative_to(top)
            if is_behind_link or path.is_symlink():
                has_any |= self._merge(self._follow(path, target), _MATCHED)
            else:
                has_any |= self._merge(walker.gather(path, target, by_name=not kept), _MATCHED)
        return has_any

    def finish(self, name: str) -> Selection:
        """`name` is the key under which the files' hashes are cached."""
        walker = self._walker
        self._resolve_links()
        regular = {path: status for path, status in self._found.values() if stat.S_ISREG(status.st_mode)}
        facts = hashes.hash_files(self._cache, f"{walker.root} {name}", regular)
        modes = dict(item for top in walker.repositories for item in git.read_committed_modes(top).items())
        taken = []
        for target, (path, status) in self._found.items():
            if path not in facts:
                taken.append(files.from_host(target.lstrip("/"), Path(path), walker.where))
                continue
            _, size, sha256, kind = facts[path]
            mode = modes.get(os.path.realpath(path), status.st_mode) if modes else status.st_mode
            if kind == "plain" or self._admits(path, kind):
                mode = 0o755 if mode & 0o100 else 0o644
                taken.append(File(target.lstrip("/"), path, mode, hashed=(size, sha256)))
        return Selection(tuple(taken), tuple(path for path in walker.left_out if path not in walker.named))

    def _merge(self, found: Found, rank: int) -> bool:
        for target in sorted(found.keys() & self._found.keys()):
            earlier, later = self._found[target][0], found[target][0]
            if self._ranks.get(target, _IN_FOLDER) >= max(rank, _MATCHED) and not _is_same(earlier, later):
                self._refuse(
                    earlier,
                    f"and {self._relative(later)} would both be copied to {target}. Give each a destination "
                    "of its own. A folder that is named without a glob keeps its layout.",
                )
        self._found |= found
        self._ranks |= dict.fromkeys(found, rank) if rank > _IN_FOLDER else {}
        return bool(found)

    def _admits(self, path: str, kind: kinds.Kind) -> bool:
        """False for a file that is left out silently. One that must not enter an image is an error."""
        is_named = path in self._walker.named
        if kind == "output":
            return is_named
        if kind == "secret":
            if not is_named and os.path.realpath(path) not in git.list_tracked(Path(path).resolve().parent):
                self._refuse(
                    path,
                    "looks like a private key or credentials, and git does not track it. Add it to "
                    ".gitignore or .dockerignore. If the image must hold it, name it in `copy`.",
                )
        elif not (self._for_wheel or (is_named and kind == "password")):
            last = " If the image must hold it, name it in `copy`." if kind == "password" else ""
            self._refuse(path, f"{kinds.UNFIT[kind]}, or add it to .dockerignore.{last}")
        return True

    def _resolve_links(self) -> None:
        """A link stays one if it leads to something that is taken. Any other is replaced by its target."""
        entered: dict[str, tuple[Path, ...]] = {}
        while broken := self._find_broken_links(self._make_room_for_folders()):
            for target in broken:
                link, before = Path(self._found.pop(target)[0]), entered.get(target, ())
                found = self._follow(link, target, before)
                entered |= dict.fromkeys(found, (*before, link.parent.resolve()))
                self._found |= found

    def _make_room_for_folders(self) -> Collection[str]:
        """Returns the folders that the files need. A link gives way to one, and a file is an error."""
        folders = files.list_folders(self._found)
        for target in sorted(folders & self._found.keys()):
            path, status = self._found.pop(target)
            if not stat.S_ISLNK(status.st_mode):
                fault = f"would be copied to {target}, which other files need as a folder."
                self._refuse(path, f"{fault} To copy it into that folder, write {target}/.")
        return folders

    def _find_broken_links(self, folders: Collection[str]) -> list[str]:
        links = {
            target: str(Path(path).readlink())
            for target, (path, status) in self._found.items()
            if stat.S_ISLNK(status.st_mode)
        }
        from_root = {target.lstrip("/"): text for target, text in links.items()}
        tops = tuple(f"{top}/" for top in self._tops)

        def is_intact(target: str) -> bool:
            if links[target].startswith("/") or (place := files.resolve(target, from_root)) is None:
                return False
            place = f"/{place}".rstrip("/") if target.startswith("/") else place
            return place in self._found or (place in folders and f"{place}/".startswith(tops))

        return [target for target in links if not is_intact(target)]

    def _follow(self, link: Path, target: str, entered: Sequence[Path] = ()) -> Found:
        """What a link points to. `entered` are the folders of the links that led to this one."""
        walker, real = self._walker, Path(os.path.realpath(link))
        project = git.find_top(walker.root.resolve()) or walker.root.resolve()
        if not self._for_wheel and link.is_symlink() and link.readlink().is_absolute():
            self._refuse_link(link, "is a path of this host")
        if not (self._for_wheel or real.is_relative_to(project)):
            self._refuse_link(link, "is outside the project")
        if any(each.is_relative_to(real) for each in (*entered, link.parent.resolve())):
            self._refuse_link(link, "is a folder that holds the link")
        if not real.exists():
            walker.refuse_absent(project, lambda absent: real.is_relative_to(project / absent.name))
        elif walker.drop_by_products([real], project) and not self._is_ignored(real):
            found = walker.gather(real, target, by_name=False)
            if found:
                return found
        if not self._for_wheel:
            self._refuse_link(link, "is ignored or empty" if real.exists() else "does not exist")
        walker.left_out.append(str(link))
        return {}

    def _is_ignored(self, real: Path) -> bool:
        root = self._walker.root
        path = root / real.relative_to(root.resolve()) if real.is_relative_to(root.resolve()) else real
        return self._walker.make_ignore_test(path)(path)

    def _refuse_link(self, link: Path, why: str) -> NoReturn:
        leads = link.readlink() if link.is_symlink() else self._relative(os.path.realpath(link))
        can_be_named = link.exists() and not self._for_wheel
        last = " To copy what it leads to, name the link itself in `copy`." if can_be_named else ""
        self._refuse(link, f"links to {leads}, which {why}. Add the link to .dockerignore.{last}")

    def _refuse(self, path: str | Path, why: str) -> NoReturn:
        raise InputError(f"{self._walker.where}: {self._relative(path)} {why}")

    def _relative(self, path: str | Path) -> str:
        return os.path.relpath(path, self._walker.root)


def _is_same(first: str, second: str) -> bool:
    are_files = all(map(os.path.isfile, (first, second)))
    return first == second or (are_files and filecmp.cmp(first, second, shallow=False))
