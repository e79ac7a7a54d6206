"""Layers from elsewhere, unpacked on the host."""

import stat
import tarfile

import pytest

from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.oci import scan, unpack
from jaxstack.oci.store import Store
from support.layers import layer


@pytest.fixture
def store(tmp_path):
    return Store(Cache(tmp_path / "cache"))


def test_no_entry_reaches_outside(store, tmp_path):
    for entries in (
        [("../../../x", b"")],
        [("out", tarfile.SYMTYPE, str(tmp_path)), ("out/x", b"")],
        [("x", tarfile.LNKTYPE, "../../../etc/passwd")],
    ):
        with pytest.raises(JaxstackError, match="a layer"):
            unpack.folders(store, [layer(store, *entries)])
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_the_later_entry_counts_and_set_id_bits_are_dropped(store):
    (folder,) = unpack.folders(
        store, [layer(store, ("./a", b"1"), ("a", b"2"), ("b", tarfile.LNKTYPE, "./a"))]
    )
    assert (folder / "b").read_bytes() == b"2"
    assert stat.S_IMODE((folder / "a").stat().st_mode) == 0o755


def test_reading_honours_upper_layers_and_deletions(store):
    lower = layer(store, ("etc/a", b"old"), ("etc/b", b"old"), ("etc/c", b"old"))
    upper = layer(store, ("etc/a", b"new"), ("etc/.wh.b", b""))
    assert scan.read(store, [lower, upper], ["etc/a", "etc/b", "etc/c"]) == {"etc/a": b"new", "etc/c": b"old"}
