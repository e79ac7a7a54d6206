"""A workload's `copy`."""

import glob
import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from jaxstack.cache import Cache
from jaxstack.errors import InputError
from jaxstack.matrix import Stack
from jaxstack.source.files import File
from jaxstack.source.selection import Selection, Selector
from jaxstack.source.walk import Walker

MERGED_INTO_USR = ("bin", "lib", "lib64", "sbin")


def named_paths(stack: Stack) -> set[str]:
    return {os.path.normpath(stack.root / source) for source in stack.copy}


def select_files(cache: Cache, stack: Stack) -> Selection:
    walker = Walker(stack.root, stack.where("copy"), named_paths(stack))
    selector = Selector(cache, walker)
    for source, destination in stack.copy.items():
        start = Path(os.path.normpath(stack.root / source))
        target = posixpath.normpath(destination).rstrip("/")
        if start.exists():
            into_folder = start.is_file() and destination.endswith("/")
            has_any = selector.take(start, f"{target}/{start.name}" if into_folder else target)
        else:
            has_any = selector.take_matches(*_expand_glob(walker, source), target)
        if not has_any:
            raise InputError(
                f"{walker.where}: {source} holds nothing to copy. If an ignore rule leaves its files out, "
                "name them."
            )
    selection = selector.finish(f"copy {list(stack.copy)}")
    by_path = {file.path: file for file in map(_move_into_usr, selection.files)}
    return replace(selection, files=tuple(by_path.values()))


def _expand_glob(walker: Walker, source: str) -> tuple[list[Path], Path]:
    """A glob's matches, and the folder in which its wildcards start."""
    parts = Path(source).parts
    fixed = list(takewhile(lambda part: not glob.has_magic(part), parts[:-1]))
    while fixed and not walker.root.joinpath(*fixed).is_dir():
        fixed.pop()
    top, pattern = Path(os.path.normpath(walker.root.joinpath(*fixed))), parts[len(fixed) :]
    walker.refuse_absent(top, lambda each: _could_match(pattern, each.name.split("/"), each.is_submodule))
    matches = glob.glob(source, root_dir=walker.root, recursive=True, include_hidden=True)  # noqa: PTH207
    if not matches:
        raise InputError(f"{walker.where}: there is no {source} beside the matrix.")
    return [Path(os.path.normpath(walker.root / each)) for each in sorted(matches)], top


def _could_match(pattern: Sequence[str], path: Sequence[str], is_folder: bool) -> bool:
    """Whether a glob would match the path or a folder above it, or else might match something inside."""
    if not pattern or not path:
        return not pattern or is_folder
    if pattern[0] == "**":
        return _could_match(pattern[1:], path, is_folder) or _could_match(pattern, path[1:], is_folder)
    return fnmatchcase(path[0], pattern[0]) and _could_match(pattern[1:], path[1:], is_folder)


def _move_into_usr(file: File) -> File:
    """Debian's /bin and the like are links, which a folder of that name in a layer would replace."""
    top, slash, _ = file.path.partition("/")
    return replace(file, path=f"usr/{file.path}") if slash and top in MERGED_INTO_USR else file


def infer_workdir(stack: Stack) -> str | None:
    """Where the first copy puts the project's top, so that paths in commands read as they do on the host."""
    for source, target in stack.copy.items():
        relative, folder = posixpath.normpath(source), target.rstrip("/")
        if is_glob := not (stack.root / source).exists():
            relative = posixpath.dirname(relative)
        if relative and folder.endswith(f"/{relative}"):
            return folder.removesuffix(f"/{relative}") or "/"
        into_folder = is_glob or target.endswith("/") or (stack.root / source).is_dir()
        return (folder if into_folder else posixpath.dirname(folder)) or "/"
    return None
