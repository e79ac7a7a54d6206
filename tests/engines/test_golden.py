"""Whole images whose digests must not move.

Caches and registries hold layers under a key that includes `oci.model.LAYER_FORMAT`. If a layer's digest
changes here while its key stays, raise that number. Otherwise warm and cold caches give different images.
"""

import hashlib
import zipfile
from dataclasses import replace

import pytest
from zlib_ng import zlib_ng

from jaxstack import conda
from jaxstack.base.model import DPKG_STATUS, Base
from jaxstack.cache import Cache
from jaxstack.engines import direct
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.oci.streams import WORTH_REUSING
from jaxstack.oci.writer import new_layer
from jaxstack.source.files import File
from jaxstack.spec import INPUTS_LABEL
from support.index import Index
from support.project import TINY, Folder

GOLDEN = {
    "reuse": "sha256:6e99139841301403ce7396d79d8555e9ce08e11c674e53aa752a19fa6da038e9",
    "gzip": "sha256:e6d67934387c6146a2074d142564b44f56c6bc6be7c245171a14a96e29740d39",
    "zstd": "sha256:20e024f54b4a77de2edbd58ed5bdaa32cf25006372288c5c7dbbdb6d00643785",
}


def noise(size):
    return hashlib.shake_128(b"golden").digest(size)


@pytest.fixture(scope="module")
def spec(tmp_path_factory, cache):
    """What changes with every release is fixed: jaxstack's version, its own files and the template."""
    top = tmp_path_factory.mktemp("golden")
    index = Index(top / "index")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "zlib", zlib_ng)  # The host's zlib may deflate to other bytes.
        index.add_jax()
        files = {
            "lib/__init__.py": "def main(): return {1, 'a'}\n",
            "lib/below": noise(WORTH_REUSING - 100),
            "lib/above": noise(WORTH_REUSING) * 3,
            "lib/tests/test_lib.py": "assert True\n",
            "lib-1.0.data/scripts/tool": "#!python\n",
        }
        with zipfile.ZipFile(index.add("lib", "1.0", files, scripts={"lib": "lib:main"})) as wheel:
            below, above = (wheel.getinfo(name).compress_size for name in ("lib/below", "lib/above"))
        assert below < WORTH_REUSING <= above
        folder = Folder(top / "project", cache, index)
        folder.matrix(TINY, "workloads: {w: {stacks: '*', packages: [lib]}}").run("lock")
        patch.undo()
        for name in ("PIP_INDEX_URL", "PIP_CONFIG_FILE"):
            patch.setenv(name, folder.env[name])
        copied = (
            File("app/train.py", b"print(1)\n", 0o644),
            File("app/model", noise(1 << 20), 0o644),
            File("app/link", link="model"),
        )
        own = (File("opt/jaxstack/own", b"#!/bin/sh\n"),)
        yield replace(
            folder.open().spec("jax1.0.0-cpu-w"), files=own, copied=copied, labels={}, facts={"held": ["jax"]}
        )
    index.close()


@pytest.mark.parametrize("compression", GOLDEN)
def test_the_digest_of_an_image_does_not_move(spec, cache, tmp_path, compression, monkeypatch):

    python = conda.fetch_tool(Cache(cache), "python3.12")
    monkeypatch.setattr(conda, "fetch_tool", lambda *_: python)
    store = Store(tmp_path)
    with new_layer(store, "gzip", "base") as writer:
        writer.add_file("etc/os-release", b"ID=debian\n")
        base = Base(
            Image.empty("amd64").with_layers([writer.finish()]),
            "/opt/python/bin/python3.12",
            {DPKG_STATUS: ""},
        )
    image = direct.build(replace(spec, compression=compression), base, store)
    layers = "\n".join(f"{layer.key[:12]} {layer.digest[7:19]} {layer.comment}" for layer in image.layers)
    assert image.with_settings({}, {INPUTS_LABEL: ""}).digest == GOLDEN[compression], layers
