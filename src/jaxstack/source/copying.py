"""A workload's `copy`."""

import glob
import os
import posixpath
from dataclasses import replace
from pathlib import Path

from jaxstack.cache import Cache
from jaxstack.errors import InputError
from jaxstack.matrix import Stack
from jaxstack.source.files import File
from jaxstack.source.selection import Selection, Selector

_MERGED_INTO_USR = ("bin/", "sbin/", "lib/", "lib64/")


def named_paths(stack: Stack) -> set[str]:
    return {os.path.normpath(stack.root / source) for source in stack.copy}


def copied(cache: Cache, stack: Stack) -> Selection:
    """As with several COPY lines, a later entry's file replaces an earlier one's."""
    entries = [_entry(cache, stack, source, destination) for source, destination in stack.copy.items()]
    found = (_behind_links(file) for entry in entries for file in entry.files)
    left_out = tuple(path for entry in entries for path in entry.left_out)
    return Selection(tuple({file.path: file for file in found}.values()), left_out)


def _entry(cache: Cache, stack: Stack, source: str, destination: str) -> Selection:
    where, start = stack.where("copy"), Path(os.path.normpath(stack.root / source))
    selector, target = Selector(cache, stack.root, where, named_paths(stack)), destination.rstrip("/")
    if start.exists():
        selector.take(
            start, f"{target}/{start.name}" if start.is_file() and target != destination else target
        )
    elif matches := glob.glob(source, root_dir=stack.root, recursive=True, include_hidden=True):  # noqa: PTH207
        selector.take_matches([Path(os.path.normpath(stack.root / each)) for each in sorted(matches)], target)
    else:
        raise InputError(f"{where}: there is no {source} beside the matrix.")
    if not (selection := selector.selection(source)).files:
        raise InputError(
            f"{where}: {source} holds nothing to copy. If an ignore rule leaves its files out, name them."
        )
    return selection


def _behind_links(file: File) -> File:
    """Debian's /bin and the like are links, which a folder of that name in a layer would replace."""
    is_folder = file.content is None and not file.link
    through = (f"{file.path}/" if is_folder else file.path).startswith(_MERGED_INTO_USR)
    return replace(file, path=f"usr/{file.path}") if through else file


def workdir(stack: Stack) -> str | None:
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
