"""Wheels as layers, held against what pip installs."""

import csv
import io
import os
import random
import shutil
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib
from contextlib import suppress
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxstack import conda
from jaxstack.base.bytecode import SOURCE_TIME, Compilers
from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.host import parallel
from jaxstack.oci import deflate, tarheader, unpack
from jaxstack.oci.formats import digest_of
from jaxstack.oci.model import Image
from jaxstack.oci.streams import WORTH_REUSING, Deflated, Stream
from jaxstack.oci.writer import new_layer
from jaxstack.wheels.install import Installation
from support import wheels
from support.project import CHECKOUT, TINY

SITE = "lib/python3.12/site-packages"


@pytest.fixture(scope="module")
def compilers(cache):
    with Compilers(Cache(cache), "3.12") as compilers:
        yield compilers


def pack(store, compilers, paths, compression="reuse"):
    with new_layer(store, compression, "", SOURCE_TIME) as layer:
        for installation in [Installation(path, layer, compilers, {}) for path in paths]:
            installation.finish()
        return layer.finish()


def random_wheel(folder, seed):
    rng, name = random.Random(seed), f"pkg{seed}"

    def content():
        size = rng.choice([0, 1, 511, 512, 513, 5000, 70_000, 2_200_000 if seed % 8 == 0 else 9])
        return rng.choice([rng.randbytes(size), (rng.randbytes(97) * size)[:size], bytes(size)])

    names = [
        "a.bin",
        "sp ace.txt",
        "données/日本語.dat",
        "x" * 200 + "/" + "y" * 120,
        "com,ma",
        "lib.so",
        ".hidden",
    ]
    files = {f"{name}/{each}": content() for each in rng.sample(names, rng.randint(1, len(names)))}
    extras = {
        f"{name}/__init__.py": f"names = {{'a', 'b', 'é'}}\ndef main(): return {seed}\n"
        * rng.randint(1, 400),
        f"{name}/broken.py": "print 'python 2'\n",
        f"{name}/latin.py": "# coding: latin-1\nname = 'é'\n".encode("latin-1"),
        f"{name}/empty.py": "",
        f"{name}/run.sh": "#!/bin/sh\n",
        f"shared_namespace/{name}.py": "value = 1\n",
        f"{name}.pth": "import os\n",
        f"{name}-1.0.data/scripts/{name}-tool": "#!python\nprint(1)\n",
        f"{name}-1.0.data/scripts/{name}-sh": "#!/bin/sh\n" + "true\n" * 2000,
        f"{name}-1.0.data/data/share/{name}/notes.txt": content(),
        f"{name}-1.0.data/headers/{name}.h": "int x;\n",
        f"{name}-1.0.data/purelib/{name}_pure.py": "x = 1\n",
        f"{name}-1.0.data/platlib/{name}_plat.py": "x = 2\n",
    }
    files |= {path: text for path, text in extras.items() if rng.random() < 0.6}

    def add(archive, path, data):
        info = zipfile.ZipInfo(path)
        info.external_attr = (0o100755 if data.startswith(b"#!") else 0o100644) << 16
        info.compress_type = rng.choice([zipfile.ZIP_DEFLATED] * 4 + [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2])
        archive._seekable = rng.random() < 0.5  # if not, zipfile writes a data descriptor
        with archive.open(info, "w", force_zip64=rng.random() < 0.3) as member:
            member.write(data)

    return wheels.wheel(folder, name, "1.0", files, scripts={f"{name}-cli": f"{name}:main"}, add=add)


def tree(root):
    """Each file's executable bit and content. Installers word their own files differently."""
    found = {}
    for path in root.rglob("*"):
        if path.is_file() and not path.is_symlink() and path.name != "REQUESTED":
            content = path.read_bytes().replace(bytes(root), b"/opt/venv")
            if path.name == "RECORD":
                rows = csv.reader(content.decode().splitlines())
                own = ("REQUESTED", "direct_url.json")
                content = {
                    row[0]: "/bin/" in row[0] or "INSTALLER" in row[0] or row[1:]
                    for row in rows
                    if not row[0].endswith(own)
                }
            elif path.suffix == ".pyc":
                source = path.parent.with_name(f"{path.name.partition('.')[0]}.py").stat()
                header = struct.unpack("<3I", content[4:16])
                content = content[:4], header == (0, int(source.st_mtime), source.st_size)
            elif path.name == "INSTALLER" or path.name.endswith("-cli"):
                content = None
            found[str(path.relative_to(root))] = (os.access(path, os.X_OK), content)
    return {name: entry for name, entry in found.items() if not name.endswith("direct_url.json")}


@pytest.fixture(scope="module")
def installed_by_pip(tmp_path_factory, cache):
    folder = tmp_path_factory.mktemp("pip")
    paths = [random_wheel(folder, seed) for seed in range(60)]
    subprocess.run(
        [conda.fetch_tool(Cache(cache), "python3.12"), "-m", "venv", "--without-pip", folder / "venv"],
        check=True,
    )
    before = tree(folder / "venv")
    pip = [sys.executable, "-m", "pip", "--isolated", "--python", folder / "venv/bin/python", "install", "-q"]
    subprocess.run([*pip, "--no-index", "--no-deps", *paths], check=True, env={}, umask=0o022)
    return paths, {name: entry for name, entry in tree(folder / "venv").items() if name not in before}


@pytest.mark.parametrize("compression", ["reuse", "gzip", "zstd"])
def test_a_layer_holds_what_pip_installs(store, compilers, installed_by_pip, compression, tmp_path):
    paths, expected = installed_by_pip
    layer = pack(store, compilers, paths, compression)
    assert tree(unpack.unpack([layer])[0] / "opt/venv") == expected
    subprocess.run(["tar", "-xf", store.blob_path(layer.digest), "-C", tmp_path], check=True)
    assert tree(tmp_path / "opt/venv") == expected


def test_a_members_deflate_stream_is_copied_as_it_is(store, compilers, tmp_path):
    path = wheels.wheel(tmp_path, "lib", "1.0", {"lib/data": random.Random(0).randbytes(9000) * 50})
    with zipfile.ZipFile(path) as archive:
        stream = path.read_bytes()[30 + len("lib/data") :][: archive.getinfo("lib/data").compress_size]
    # Only the bit that marks the last block differs.
    assert stream[1:] in store.blob_path(pack(store, compilers, [path]).digest).read_bytes()


def test_a_packages_own_tests_get_no_bytecode(store, compilers, tmp_path):
    path = wheels.wheel(tmp_path, "lib", "1.0", {"lib/tests/a.py": "", "lib/testing/a.py": ""})
    (folder,) = unpack.unpack([pack(store, compilers, [path])])
    assert [path.parent.parent.name for path in folder.rglob("*.pyc")] == ["testing"]
    assert len(list(folder.rglob("a.py"))) == 2


def read_strictly(packed):
    """zlib's reader stops after the first member, and checks its CRC and size."""
    reader = zlib.decompressobj(wbits=31)
    plain = reader.decompress(packed)
    assert reader.eof
    assert not reader.unused_data
    return plain


@pytest.mark.parametrize("compression", ["reuse", "gzip"])
def test_a_gzip_layer_is_one_member(store, compilers, installed_by_pip, compression, tmp_path):
    layer = pack(store, compilers, installed_by_pip[0][:25], compression)
    assert digest_of(read_strictly(store.blob_path(layer.digest).read_bytes())) == layer.diff_id
    (folder := tmp_path / "image").mkdir()
    image = Image.empty("amd64").with_layers([layer])
    (folder / "manifest.json").write_bytes(image.manifest)
    (folder / digest_of(image.config)[7:]).write_bytes(image.config)
    shutil.copy(store.blob_path(layer.digest), folder / layer.digest[7:])
    copy = ["skopeo", "--insecure-policy", "copy", "-q", "--dest-decompress", "dir:image", "dir:plain"]
    subprocess.run(copy, cwd=tmp_path, check=True)
    assert (tmp_path / "plain" / layer.diff_id[7:]).exists()


@st.composite
def deflate_streams(draw):
    """Content, and a stream of it with any kinds of block, empty ones too, whose spare bits are not zero."""
    level, strategy = draw(st.integers(0, 9)), draw(st.sampled_from([zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED]))
    compressor = zlib.compressobj(level, wbits=-15, memLevel=1, strategy=strategy)
    texts = st.builds(bytes.__mul__, st.binary(max_size=200), st.sampled_from([1, 1, 9]))
    flushes = st.sampled_from([zlib.Z_NO_FLUSH, zlib.Z_BLOCK, zlib.Z_PARTIAL_FLUSH, zlib.Z_SYNC_FLUSH])
    parts = draw(st.lists(st.tuples(texts, flushes), max_size=5))
    plain = b"".join(text for text, _ in parts)
    raw = (
        b"".join(compressor.compress(text) + compressor.flush(how) for text, how in parts)
        + compressor.flush()
    )
    for bit in range(7, 0, -1):
        reader = zlib.decompressobj(-15)
        with suppress(zlib.error):
            if reader.decompress(padded := raw[:-1] + bytes([raw[-1] | 1 << bit])) == plain and reader.eof:
                raw = padded
    return plain, raw


def splice(streams, chunk):
    """A layer's bytes, with the same text before, between and after the streams."""
    stream = Stream(file := io.BytesIO(), "reuse")
    for plain, raw in streams:
        stream.write(b"between" * 9)
        chunks = [raw[start : start + chunk] for start in range(0, len(raw), chunk)]
        passing = stream.write_deflated(Deflated(chunks, WORTH_REUSING, len(plain), zlib.crc32(plain)))
        assert b"".join(passing) == plain
    stream.write(b"between" * 9)
    stream.finish()
    return file.getvalue()


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(deflate_streams(), max_size=3), st.sampled_from([1, 2, 3, 50]), st.sampled_from([1, 7, 9999]))
def test_any_streams_are_joined_to_the_same_bytes_however_they_are_read(streams, chunk, room):
    with mock.patch.object(deflate, "CHUNK", room):
        packed = splice(streams, chunk)
    assert read_strictly(packed) == (b"between" * 9).join([b"", *(plain for plain, _ in streams), b""])
    assert packed == splice(streams, 1 << 20)


@pytest.mark.parametrize("chunk", [1, 1000])
def test_a_stream_that_would_damage_its_neighbours_is_refused(chunk):
    text = b"between" * 9
    whole = zlib.compress(text, wbits=-15)
    endless, leaning = zlib.compressobj(wbits=-15), zlib.compressobj(wbits=-15, zdict=text)
    for raw, reason in [
        (whole[:-1], "sizes"),
        (whole + b"\0", "sizes"),
        (whole * 2, "sizes"),
        (endless.compress(text) + endless.flush(zlib.Z_SYNC_FLUSH), "sizes"),
        (leaning.compress(text) + leaning.flush(), "damaged"),
        (b"\x07", "damaged"),
    ]:
        with pytest.raises(ValueError, match=reason):
            splice([(text, raw)], chunk)


def test_bytecode_does_not_depend_on_what_was_compiled_before(compilers):
    source = b"def f(x): return x in {'quux1', 'quux2'}\ndef g(x): return x in {'quux1', 'quux2'}, 1\n"
    before = compilers.submit([("m.py", source)]).result()
    for future in [
        compilers.submit([("names.py", b"quux1 = quux2 = 1\n" * 2000)]) for _ in range(4 * parallel.CORES)
    ]:
        future.result()
    assert compilers.submit([("m.py", source)]).result() == before


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.builds(str.__mul__, st.text(min_size=1), st.sampled_from([1, 25, 100, 512])),
    st.integers(0, 1 << 34),
    st.sampled_from([0o644, 0o4755]),
)
def test_a_ready_made_header_is_tarfiles_own(path, size, mode):
    entry = (path, tarfile.REGTYPE, mode, size, "", (42, 7), SOURCE_TIME)
    assert tarheader.header(*entry) == tarheader.by_tarfile(*entry)


@pytest.mark.parametrize(
    "member",
    [
        "../escape",
        "/etc/passwd",
        "lib/../../escape",
        "lib-1.0.data/data/../../../x",
        "lib-1.0.data/other/x",
        "lib-1.0.data",
    ],
)
def test_a_path_that_leaves_its_folder_is_refused(store, compilers, tmp_path, member):
    with pytest.raises(JaxstackError, match="not a sound wheel"):
        pack(store, compilers, [wheels.wheel(tmp_path, "lib", "1.0", {member: "x"})])


def test_a_script_that_leaves_its_folder_is_refused(store, compilers, tmp_path):
    with pytest.raises(JaxstackError, match="would leave"):
        pack(store, compilers, [wheels.wheel(tmp_path, "lib", "1.0", scripts={"../../x": "lib:f"})])


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED])
@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("file_size", -1),
        ("file_size", 1),
        ("compress_size", -9),
        ("compress_size", 1 << 30),
        ("CRC", 1),
        ("header_offset", 3),
    ],
)
def test_a_directory_that_lies_is_refused(store, compilers, tmp_path, method, field, change):
    def add(archive, path, content):
        archive.writestr(path, content, method)
        if path == "lib/data":
            info = archive.getinfo(path)
            setattr(info, field, getattr(info, field) + change)

    with pytest.raises(JaxstackError, match="not a sound wheel: lib/data"):
        pack(
            store,
            compilers,
            [wheels.wheel(tmp_path, "lib", "1.0", {"lib/data": random.Random(0).randbytes(9000)}, add=add)],
        )


def test_a_fuzzed_wheel_is_refused_or_gives_a_sound_layer(cache, tmp_path):
    """In a child, capped at 2 GB of address space and 120 s."""
    command = ["prlimit", "--as=2000000000", sys.executable, "-m", "support.fuzz", cache, tmp_path, "1500"]
    result = subprocess.run(command, cwd=CHECKOUT / "tests", capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    sound, refused = map(int, result.stdout.split())
    assert sound > 100
    assert refused > 100


@pytest.mark.matrix
def test_a_file_over_four_gigabytes(store, compilers, tmp_path):
    size = (1 << 32) + (1 << 24)

    def add(archive, path, content):
        info = zipfile.ZipInfo(path)
        info.compress_type = zipfile.ZIP_DEFLATED
        with archive.open(info, "w", force_zip64=True) as member:
            for _ in range(size >> 24 if path == "huge" else 0):
                member.write(bytes(1 << 24))
            member.write(content)

    layer = pack(
        store, compilers, [wheels.wheel(tmp_path, "lib", "1.0", {"huge": "", "after": "x"}, add=add)]
    )
    subprocess.run(["gzip", "--test", store.blob_path(layer.digest)], check=True)
    with layer.open_tar() as archive, tarfile.open(fileobj=archive, mode="r|", bufsize=1 << 20) as entries:
        sizes = {member.name: member.size for member in entries}
    assert (sizes[f"opt/venv/{SITE}/huge"], sizes[f"opt/venv/{SITE}/after"]) == (size, 1)


@pytest.mark.integration
def test_stray_files_that_two_wheels_ship_do_not_stop_the_build(tiny, index):
    for name in ("one", "two"):
        index.add(
            name, "1.0", dict.fromkeys(["docs/conf.py", "tests/__init__.py", "LICENSE.txt"], f"# {name}")
        )
    index.add("three", "1.0", {"one/docs/conf.py": "# three"})
    index.add("four", "1.0", {"one/docs/conf.py": "# four"})
    tiny.matrix(TINY, "packages: [one, two]").run("build", "--no-test")
    said = tiny.matrix(TINY, "packages: [three, four]").run("build", "--no-test", status=1).stderr
    assert "four and three write different content" in said
