"""Published images whose layers are gzip of many members, as 0.3.0 wrote them."""

import gzip
import subprocess
import zlib
from dataclasses import replace

import pytest
from publish.places import APP, WORKLOAD

from jaxstack.engines import build as builds
from jaxstack.oci import layout, members
from jaxstack.oci.formats import CHUNK, GZIP, digest_of
from jaxstack.oci.layer import Layer
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store


def stored(store, packed):
    with store.scratch() as scratch:
        (scratch / "blob").write_bytes(packed)
        store.adopt(scratch / "blob", digest_of(packed))
    return Layer(store, digest_of(packed), digest_of(gzip.decompress(packed)), len(packed), GZIP)


def is_one_member(store, layer):
    reader = zlib.decompressobj(wbits=31)
    return digest_of(reader.decompress(store.blob_path(layer.digest).read_bytes())) == layer.diff_id


@pytest.mark.parametrize("length", [100, CHUNK - 1, CHUNK, CHUNK + 1])
def test_only_a_layer_of_several_members_is_written_again(tmp_path, length):
    store = Store(tmp_path)
    sizes = range(max(length - 200, 0), length)
    first = next(packed for size in sizes if len(packed := gzip.compress(bytes(size), 0)) == length)
    one, two = stored(store, first), stored(store, first + gzip.compress(b"more"))
    image = members.join(store, Image.empty("amd64").with_layers([one, two]))
    assert image.layers[0] == one
    assert image.layers[1].diff_id == two.diff_id
    assert is_one_member(store, image.layers[1])


def split_top(store, image):
    plain = gzip.decompress(store.blob_path(image.layers[-1].digest).read_bytes())
    layer = stored(store, gzip.compress(plain[:512]) + gzip.compress(plain[512:]))
    assert not is_one_member(store, layer)
    return Image(image.config, (*image.layers[:-1], layer))


def assert_joined(store, earlier, image):
    *same, joined = image.layers[: len(earlier.layers)]
    assert [layer.digest for layer in same] == earlier.blobs[:-1]
    assert joined.diff_id == earlier.layers[-1].diff_id
    assert is_one_member(store, joined)


def test_a_workload_on_such_a_stack_gets_layers_of_one_member(app, remote):
    store = app.open().store
    app.build()
    earlier = split_top(store, app.built().image).with_settings({}, {"jaxstack.version": "0.3.0"})
    builds.record(store, replace(app.built(), image=earlier))
    app.judge()
    app.run("push", APP)
    app.write("stacks.yaml", f"workloads: {{product: {{stacks: ['{remote.name}:{APP}']}}}}")
    assert_joined(store, earlier, app.build("jax1.0.0-cpu-product", None))


@pytest.mark.matrix
def test_a_stack_on_such_a_base_gets_layers_of_one_member(app, remote):
    store = app.open().store
    earlier = split_top(store, Image.empty("amd64").with_layers(app.build().layers[:2]))
    layout.export(earlier, folder := app.root.parent / "layout", "base")
    copy = ["skopeo", "--insecure-policy", "copy", "-q", "--dest-tls-verify=false", f"oci:{folder}:base"]
    subprocess.run([*copy, f"docker://{remote.name}:base"], env=app.env, check=True)
    app.start(WORKLOAD, f'base: {{image: "{remote.name}:base"}}\n')
    assert_joined(store, earlier, app.build())
