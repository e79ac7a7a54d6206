"""Layers as folders that overlayfs can stack. Each is unpacked once and shared by every image."""

# Paths are plain strings here, as this runs for each of a hundred thousand files.
# ruff: noqa: PTH101, PTH102, PTH108, PTH211

import os
import posixpath
import stat
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from jaxstack.cache import Table
from jaxstack.errors import JaxstackError
from jaxstack.host import parallel, progress
from jaxstack.oci import tarreader
from jaxstack.oci.model import Layer
from jaxstack.oci.store import Store

WHITEOUT = ".wh."
OPAQUE = ".wh..wh..opq"
_DEVICES = (tarfile.CHRTYPE, tarfile.BLKTYPE, tarfile.FIFOTYPE)
Altered = dict[str, tuple[int, int, int]]
"""The owner, group and mode of each file that lacks them on the host. A mode that is right already is -1."""


@dataclass(frozen=True)
class _Unpacked:
    fingerprint: str
    altered: Altered


_UNPACKED = Table("unpacked", _Unpacked)
_verified: set[tuple[Path, str]] = set()
"""The folders that this process has already compared with their fingerprints."""


def folders(store: Store, layers: Sequence[Layer]) -> list[Path]:
    """The layers' folders, lowest first."""
    missing = {layer.diff_id: layer for layer in layers if not _is_intact(store, layer)}
    if missing:
        work = sorted(missing.values(), key=lambda layer: -layer.size)
        label = f"unpacking {len(work)} of {len(layers)} layers"
        with (
            progress.step(label, sum(layer.size for layer in work)) as advance,
            parallel.Pool(parallel.CORES + 1) as pool,
        ):
            pool.each(lambda layer: advance(_unpack(store, layer)), work)
    return [folder_of(store, layer) for layer in layers]


def altered(store: Store, layers: Sequence[Layer]) -> Altered:
    """For a whole image, whose layers are unpacked."""
    found: Altered = {}
    for folder in (folder_of(store, layer) for layer in layers):
        found = {path: kept for path, kept in found.items() if not os.path.lexists(f"{folder}/{path}")}
        record = store.cache.get(_UNPACKED, folder.name)
        found |= record.altered if record else {}
    return found


def folder_of(store: Store, layer: Layer) -> Path:
    return store.cache.root / "unpacked" / layer.diff_id.removeprefix("sha256:")[:32]


def _fingerprint(folder: Path) -> str:
    """Changes when any file is added, removed or written to: no program can set a file's ctime back."""
    inodes = sizes = times = 0
    pending = [str(folder)]
    while pending:
        # Through a descriptor, the kernel need not walk the whole path for each file.
        descriptor = os.open(path := pending.pop(), os.O_RDONLY)
        try:
            for entry in os.scandir(descriptor):
                status = entry.stat(follow_symlinks=False)
                inodes += status.st_ino
                sizes += status.st_size
                times += status.st_ctime_ns
                if stat.S_ISDIR(status.st_mode):
                    pending.append(f"{path}/{entry.name}")
        finally:
            os.close(descriptor)
    return f"{inodes} {sizes} {times}"


def _is_intact(store: Store, layer: Layer) -> bool:
    folder = folder_of(store, layer)
    if not folder.exists() or not (record := store.cache.get(_UNPACKED, folder.name)):
        return False
    if (folder, record.fingerprint) not in _verified and record.fingerprint == _fingerprint(folder):
        _verified.add((folder, record.fingerprint))
    return (folder, record.fingerprint) in _verified


def _unpack(store: Store, layer: Layer) -> int:
    folder = folder_of(store, layer)
    with store.cache.making(folder.name), store.cache.scratch() as scratch:
        if not _is_intact(store, layer):
            (scratch / "new").mkdir()
            (scratch / "new").chmod(0o755)
            with store.tar(layer) as archive:
                changed = _extract(archive, str(scratch / "new"))
            record = store.cache.put(
                _UNPACKED, folder.name, _Unpacked(_fingerprint(scratch / "new"), changed)
            )
            _verified.add((folder, record.fingerprint))
            if folder.exists():
                folder.rename(scratch / "damaged")
            (scratch / "new").rename(store.cache.folder("unpacked") / folder.name)
    return layer.size


def _extract(archive: IO[bytes], root: str) -> Altered:
    """Write only into folders made here, so no entry can reach out through `..` or a symbolic link."""
    made = {""}
    files: set[str] = set()
    changed: Altered = {}
    is_root = os.geteuid() == 0

    def make_folder(path: str) -> None:
        if path not in made:
            make_folder(posixpath.dirname(path))
            if os.path.lexists(f"{root}/{path}"):
                raise JaxstackError(f"a layer has entries under {path}, which is not a folder.")
            os.mkdir(f"{root}/{path}")
            os.chmod(f"{root}/{path}", 0o755)
            made.add(path)

    for entry in tarreader.entries(archive):
        path, kind = posixpath.normpath(entry.name).lstrip("/"), entry.kind
        parent, _, name = path.rpartition("/")
        link = posixpath.normpath(entry.link).lstrip("/") if kind == tarfile.LNKTYPE else ""
        if path.partition("/")[0] == ".." or (kind == tarfile.LNKTYPE and link not in files):
            raise JaxstackError(f"a layer's entry {entry.name} points outside the layer.")
        if path in ("", ".") or kind in _DEVICES:
            continue
        make_folder(parent)
        target, has_owner = f"{root}/{path}", entry.uid or entry.gid
        if path in files:  # a tar may name a file twice, and the later one counts
            files.remove(path)
            os.unlink(target)
        # Overlayfs marks a deletion with a 0/0 device, and a replaced folder with an attribute.
        if name == OPAQUE:
            os.setxattr(f"{root}/{parent}", "user.overlay.opaque", b"y")
        elif name.startswith(WHITEOUT):
            os.mknod(f"{root}/{parent}/{name.removeprefix(WHITEOUT)}", stat.S_IFCHR)
        elif kind == tarfile.SYMTYPE:
            os.symlink(entry.link, target)
            if has_owner:
                changed[path] = (entry.uid, entry.gid, -1)
        elif kind == tarfile.LNKTYPE:
            os.link(f"{root}/{link}", target)
            if link in changed:
                changed[path] = changed[link]
        else:
            if kind == tarfile.DIRTYPE:
                make_folder(path)
            else:
                files.add(path)
            if _write(entry, target, is_root) != entry.mode & 0o7777:
                changed[path] = (entry.uid, entry.gid, entry.mode & 0o7777)
            elif has_owner and not is_root:
                changed[path] = (entry.uid, entry.gid, -1)
    return changed


def _write(entry: tarreader.Entry, target: str, is_root: bool) -> int:
    """Return the mode that it got. Set-id bits are dropped, as these files lie on the host too."""
    is_folder = entry.kind == tarfile.DIRTYPE
    file = os.open(target, os.O_RDONLY if is_folder else os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        for chunk in entry.content:
            while chunk:
                chunk = chunk[os.write(file, chunk) :]
        if is_root and (entry.uid or entry.gid):
            os.chown(file, entry.uid, entry.gid)
        os.chmod(file, mode := entry.mode & 0o1777 | (0o700 if is_folder else 0o400))
        os.utime(file, (entry.mtime, entry.mtime))
    finally:
        os.close(file)
    return mode
