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
from jaxstack.oci.layer import Layer
from jaxstack.oci.tarheader import normalize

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


def unpack(layers: Sequence[Layer]) -> list[Path]:
    """The layers' folders, lowest first."""
    missing = {layer.diff_id: layer for layer in layers if not _is_intact(layer)}
    if missing:
        work = sorted(missing.values(), key=lambda layer: -layer.size)
        label = f"unpacking {len(work)} of {len(layers)} layers"
        with (
            progress.step(label, sum(layer.size for layer in work)) as advance,
            parallel.Pool(parallel.CORES + 1) as pool,
        ):
            pool.each(lambda layer: advance(_unpack(layer)), work)
    return list(map(folder_of, layers))


def list_altered(layers: Sequence[Layer]) -> Altered:
    """For a whole image, whose layers are unpacked."""
    found: Altered = {}
    for layer, folder in zip(layers, map(folder_of, layers), strict=True):
        found = {path: kept for path, kept in found.items() if not os.path.lexists(f"{folder}/{path}")}
        record = layer.store.get(_UNPACKED, folder.name)
        found |= record.altered if record else {}
    return found


def folder_of(layer: Layer) -> Path:
    return layer.store.root / "unpacked" / layer.diff_id.removeprefix("sha256:")[:32]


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


def _is_intact(layer: Layer) -> bool:
    folder = folder_of(layer)
    if not folder.exists() or not (record := layer.store.get(_UNPACKED, folder.name)):
        return False
    if (folder, record.fingerprint) not in _verified and record.fingerprint == _fingerprint(folder):
        _verified.add((folder, record.fingerprint))
    return (folder, record.fingerprint) in _verified


def _unpack(layer: Layer) -> int:
    store, folder = layer.store, folder_of(layer)
    with store.making(folder.name), store.scratch() as scratch:
        if not _is_intact(layer):
            (scratch / "new").mkdir()
            (scratch / "new").chmod(0o755)
            with layer.open_tar() as archive:
                changed = _Extraction(str(scratch / "new")).extract(archive)
            record = store.put(_UNPACKED, folder.name, _Unpacked(_fingerprint(scratch / "new"), changed))
            _verified.add((folder, record.fingerprint))
            if folder.exists():
                folder.rename(scratch / "damaged")
            (scratch / "new").rename(store.folder("unpacked") / folder.name)
    return layer.size


class _Extraction:
    """Writes only into folders made here, so no entry can reach out through `..` or a symbolic link."""

    def __init__(self, root: str) -> None:
        self._root, self._is_root = root, os.geteuid() == 0
        self._folders = {""}
        self._files: set[str] = set()
        self._altered: Altered = {}

    def extract(self, archive: IO[bytes]) -> Altered:
        for entry in tarreader.entries(archive):
            path, is_link = normalize(entry.name), entry.kind == tarfile.LNKTYPE
            link = normalize(entry.link) if is_link else ""
            if path.partition("/")[0] == ".." or (is_link and link not in self._files):
                raise JaxstackError(f"a layer's entry {entry.name} points outside the layer.")
            if path not in ("", ".") and entry.kind not in _DEVICES:
                self._add(entry, path, link)
        return self._altered

    def _make_folder(self, path: str) -> None:
        if path not in self._folders:
            self._make_folder(posixpath.dirname(path))
            if os.path.lexists(target := f"{self._root}/{path}"):
                raise JaxstackError(f"a layer has entries under {path}, which is not a folder.")
            os.mkdir(target)
            os.chmod(target, 0o755)
            self._folders.add(path)

    def _add(self, entry: tarreader.Entry, path: str, link: str) -> None:
        root, altered, (parent, _, name) = self._root, self._altered, path.rpartition("/")
        self._make_folder(parent)
        target, has_owner = f"{root}/{path}", entry.uid or entry.gid
        if path in self._files:  # a tar may name a file twice, and the later one counts
            self._files.remove(path)
            os.unlink(target)
        # Overlayfs marks a deletion with a 0/0 device, and a replaced folder with an attribute.
        if name == OPAQUE:
            os.setxattr(f"{root}/{parent}", "user.overlay.opaque", b"y")
        elif name.startswith(WHITEOUT):
            os.mknod(f"{root}/{parent}/{name.removeprefix(WHITEOUT)}", stat.S_IFCHR)
        elif entry.kind == tarfile.SYMTYPE:
            os.symlink(entry.link, target)
            if has_owner:
                altered[path] = (entry.uid, entry.gid, -1)
        elif entry.kind == tarfile.LNKTYPE:
            os.link(f"{root}/{link}", target)
            if link in altered:
                altered[path] = altered[link]
        else:
            (self._make_folder if entry.kind == tarfile.DIRTYPE else self._files.add)(path)
            if _write(entry, target, self._is_root) != entry.mode & 0o7777:
                altered[path] = (entry.uid, entry.gid, entry.mode & 0o7777)
            elif has_owner and not self._is_root:
                altered[path] = (entry.uid, entry.gid, -1)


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
