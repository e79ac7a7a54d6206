"""The cache deletes only its own files, and reads what 0.2.0 stored only where that is safe."""

import hashlib
import json
import os
import signal
import subprocess
import sys

import pytest

from jaxstack.base import bases
from jaxstack.cache import Table
from jaxstack.host import atomic
from jaxstack.oci.store import Store
from jaxstack.oci.writer import new_layer
from support.project import TINY, Folder

HASH = "ab" * 32
USERS_FILES = [
    "scratch/checkpoint",
    "scratch/tmpabcd1234/checkpoint",
    "downloads/data.csv",
    f"downloads/{HASH}",
    "downloads/extracted/a",
    f"blobs/sha256/{HASH}",
    "blobs/images/cat.png",
    "conda/bin/conda",
    "conda/numpy-2.0-0/info/index.json",
    "locks/mine",
    "records/2024/run.json",
    f"records/bases/{HASH}",
    "tools/build-0123456789ab/run.sh",
    "unpacked/archive/a",
]


@pytest.fixture(autouse=True)
def no_docker(tmp_path, monkeypatch):
    """`prune` also cleans up in the host's Docker daemon."""
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")


def as_020_wrote_it(cache, name, record):
    text = json.dumps(record).encode()
    atomic.write(cache.record_path(name), hashlib.sha256(text).hexdigest().encode() + b"\n" + text)


def one_layer(store):
    with new_layer(store, "gzip", "") as writer:
        writer.add_file("a", b"a")
        return writer.finish()


def test_files_that_the_user_puts_into_the_caches_folder_later_survive_prune(tmp_path):
    folder = Folder(tmp_path / "project", tmp_path / "data").matrix(TINY)
    folder.run("list")
    store = Store(folder.cache)
    layer = one_layer(store)
    store.put(table := Table("mine", str), HASH, "value")
    for name in USERS_FILES:
        atomic.write(folder.cache / name, b"the user's")
    folder.run("list")
    assert folder.json("prune", "--max-size=0")["after"] == 0
    assert [name for name in USERS_FILES if not (folder.cache / name).exists()] == []
    assert not layer.is_readable
    assert store.get(table, HASH) is None


def test_of_what_020_stored_only_bases_are_used_and_kept(tmp_path):
    folder = Folder(tmp_path / "project", tmp_path / "cache")
    store = Store(folder.cache)
    layer = {name: value for name, value in vars(one_layer(store)).items() if name not in ("key", "store")}
    base = {"image": {"config": "{}", "layers": [layer]}, "python": None, "system": {}}
    as_020_wrote_it(store, f"bases/{HASH}", base)
    as_020_wrote_it(store, f"built/{HASH}", "a wheel")
    assert store.get(Table("built", str), HASH) is None
    folder.run("prune")
    assert store.get(bases.BASES, HASH).image.is_readable
    assert not store.record_path(f"built/{HASH}").exists()


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_a_killed_writer_leaves_nothing_for_long(tmp_path, monkeypatch, unnamed_files):
    program = f"""
import os, pathlib, sys
from jaxstack.host import atomic
{"" if unnamed_files else "del os.O_TMPFILE"}
with atomic.replacing(pathlib.Path("image[1].tar")) as file:
    file.write(bytes(1 << 20))
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -signal.SIGKILL
    assert len(list(tmp_path.iterdir())) == (0 if unnamed_files else 1)
    monkeypatch.delattr(os, "O_TMPFILE")
    with atomic.replacing(path := tmp_path / "image[1].tar") as live:
        live.write(bytes(1 << 20))
        atomic.write(path, b"a second writer leaves the first one's file alone")
    assert list(tmp_path.iterdir()) == [path]
    assert path.stat().st_size == 1 << 20
