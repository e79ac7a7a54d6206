"""Layers from elsewhere, unpacked on the host."""

import io
import stat
import tarfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxstack.errors import JaxstackError
from jaxstack.oci import scan, tarreader, unpack
from jaxstack.oci.tarheader import header
from support.layers import layer


def test_no_entry_reaches_outside(store, tmp_path):
    for entries in (
        [("../../../x", b"")],
        [("out", tarfile.SYMTYPE, str(tmp_path)), ("out/x", b"")],
        [("x", tarfile.LNKTYPE, "../../../etc/passwd")],
    ):
        with pytest.raises(JaxstackError, match="a layer"):
            unpack.unpack([layer(store, *entries)])
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_the_later_entry_counts_and_set_id_bits_are_dropped(store):
    (folder,) = unpack.unpack([layer(store, ("./a", b"1"), ("a", b"2"), ("b", tarfile.LNKTYPE, "./a"))])
    assert (folder / "b").read_bytes() == b"2"
    assert stat.S_IMODE((folder / "a").stat().st_mode) == 0o755


NAMES = st.text("ab/é \n\udc80", min_size=1, max_size=300).map(lambda name: f"x{name}x")


@given(
    st.sampled_from([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    st.lists(
        st.tuples(
            NAMES,
            st.sampled_from([tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE]),
            st.integers(0, 1 << 31),
            st.sampled_from([0, -1, 1.5, 1 << 40]),
            st.one_of(st.just("a"), NAMES),
            st.binary(max_size=1100),
        )
    ),
)
@settings(deadline=None, database=None)
def test_a_tar_reads_as_with_tarfile(form, members):
    written = io.BytesIO()
    with tarfile.open(fileobj=written, mode="w", format=form, pax_headers={"gid": "7"}) as archive:
        archive.addfile(tarfile.TarInfo("first"))
        for name, kind, uid, mtime, link, content in members:
            info = tarfile.TarInfo(name)
            info.type, info.uid, info.mtime, info.linkname = kind, uid, mtime, link
            info.size = len(content) * info.isfile()
            with suppress(ValueError):  # ustar cannot hold them all
                archive.addfile(info, io.BytesIO(content))
    with tarfile.open(fileobj=io.BytesIO(written.getvalue())) as archive:
        expected = [
            (m.name, m.type, m.mode, m.uid, m.gid, m.mtime, m.linkname, archive.extractfile(m).read())
            if m.isfile()
            else (m.name, m.type, m.mode, m.uid, m.gid, m.mtime, m.linkname, b"")
            for m in archive
        ]
    found = tarreader.entries(io.BytesIO(written.getvalue()))
    assert [(each.name.rstrip("/"), *each[1:-1], b"".join(each.content)) for each in found] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (header("a", tarfile.REGTYPE, 0o644, 9) + b"short", "ends inside a file"),
        (header("a", tarfile.GNUTYPE_SPARSE, 0o644), "a is a sparse file"),
        (header("a", tarfile.XHDTYPE, 0o644, 1 << 30), "longer than 1 MiB"),
        (header("a", tarfile.XHDTYPE, 0o644, 6) + b"0 a=b\n", "wrong length"),
        (b"<html>" * 100, "not a sound tar"),
    ],
    ids=["cut", "sparse", "huge", "pax", "text"],
)
def test_what_is_no_sound_tar_is_refused(content, message):
    with pytest.raises(JaxstackError, match=message):
        list(tarreader.entries(io.BytesIO(content)))


def test_reading_honours_upper_layers_and_deletions(store):
    lower = layer(store, ("etc/a", b"old"), ("etc/b", b"old"), ("etc/c", b"old"))
    upper = layer(store, ("etc/a", b"new"), ("etc/.wh.b", b""))
    assert scan.read([lower, upper], ["etc/a", "etc/b", "etc/c"]) == {"etc/a": b"new", "etc/c": b"old"}
