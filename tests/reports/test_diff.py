import pytest

from jaxstack.oci.formats import GZIP
from jaxstack.oci.layer import Layer
from jaxstack.oci.model import Image
from jaxstack.oci.registry import Repository
from jaxstack.oci.upload import Uploader
from jaxstack.reports import diff
from support.project import TINY, Folder

STEP = """\
    import jax
    import numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec
    from sizes import rows

    def step(devices):
        sharding = NamedSharding(Mesh(np.array(devices), "x"), PartitionSpec("x"))
        return jax.jit(lambda x: x + 1), (jax.ShapeDtypeStruct((rows(), 256), "float32", sharding=sharding),)
    """


def image(*sizes):
    return Image.empty("amd64").with_layers(
        Layer(None, f"blob{size}", f"tar{size}", size, GZIP) for size in sizes
    )


def test_a_download_counts_missing_blobs_or_all_above_the_first_difference():
    assert diff.measure_download(image(1000, 200, 30), image(1000, 400, 30, 5)) == diff.Download(405, 2, 435)
    assert diff.measure_download(image(1000, 200), image(1000)) == diff.Download(0, 0, 0)


def test_lock_files_compare_with_no_matrix_and_no_index(tiny, index):
    (tiny.root / "a.txt").write_text("--prefer-binary\njax==1.0.0\nMy_Lib==1\nold==1\n", "utf-16")
    (tiny.root / "b.txt").write_bytes(b"\xef\xbb\xbfjax==1.0.0\r\nmy-lib==2  # newer\r\nnew==3\r\n")
    found = tiny.json("diff", "a.txt", "b.txt", "--packages-only")
    assert [tuple(change.values()) for change in found["packages"]] == [
        ("my-lib", "1", "2"),
        ("new", None, "3"),
        ("old", "1", None),
    ]
    assert (found["unchanged"], index.requests) == (1, [])


@pytest.mark.integration
def test_packages_are_still_shown_when_an_image_cannot_be_built(tiny):
    tiny.write("a.txt", "jax==1.0.0\n")
    tiny.write("b.txt", "jax==7\n")
    result = tiny.run("diff", "a.txt", "b.txt", status=2)
    assert "the package index has no jax==7" in result.stderr
    assert ["jax", "1.0.0", "7"] in map(str.split, result.stdout.splitlines())


def test_a_published_image_compares_with_a_stack(tiny, index, registry, held_cache):
    index.add("lib", "1")
    index.add("lib", "2")
    old = tiny.matrix(TINY, "packages: [lib==1]").image("jax1.0.0-cpu")
    Uploader(Repository(f"{registry}/diff")).upload(old)
    tiny.matrix(TINY, "packages: [lib==2]\nworkloads: {job: {stacks: jax*, apt: [less]}}")
    found = tiny.json("diff", f"{registry}/diff@{old.digest}", "jax1.0.0-cpu-job")
    new = tiny.image("jax1.0.0-cpu-job")
    assert found["packages"] == [{"name": "lib", "before": "1", "after": "2"}]
    assert [(change["name"], change["before"]) for change in found["debian"]] == [("less", None)]
    assert (found["a"]["digest"], found["b"]["size"]) == (old.digest, new.size)
    # The changed wheel's layer, the Debian package's and the manifest's.
    assert found["download"]["layers"] == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["jax1.0.1-cpu"], "Did you mean `jax1.0.0-cpu`?"),
        (["locks/old.txt"], "no such lock file"),
        (["stacks.yaml"], "is not a pin"),
        (["empty.txt"], "pins no package"),
        (["a.txt", "--target", "h100"], "Did you mean `h100-8`?"),
        (["a.txt", "--step", "absent.py:step"], "give a Python file that exists"),
    ],
)
def test_wrong_input_is_explained(tiny, arguments, words):
    tiny.matrix(TINY).write("empty.txt", "")
    tiny.write("a.txt", "jax==1.0.0\n")
    assert words in tiny.run("diff", "a.txt", *arguments, status=2).stderr


def test_a_step_that_outgrows_the_device_in_one_image_fails(shipped, tmp_path, cache):
    """The lock file lacks chex, and the step is larger there."""
    folder = Folder(tmp_path / "project", cache)
    pins = shipped.pins("jax0.7.0-cpu")
    folder.write("b.txt", "".join(f"{name}=={pins[name]}\n" for name in pins if name != "chex"))
    folder.write("../steps/step.py", STEP)
    folder.write(
        "../steps/sizes.py",
        "from importlib.util import find_spec\nrows = lambda: 8 if find_spec('chex') else 2**36",
    )
    matrix = ("-f", shipped.root / "stacks.yaml")
    found = folder.json(*matrix, "diff", "jax0.7.0-cpu", "b.txt", "--step", "../steps/step.py:step", status=1)
    first, second = found["a"]["memory"], found["b"]["memory"]
    assert (first["target"], first["argument_bytes"], first["fits"]) == ("cpu", 1024, True)
    assert (second["argument_bytes"], second["fits"]) == (2**43, False)
    assert "jaxlib StableHLO" in found["a"]["apis"]


@pytest.mark.matrix
def test_cuda_images_compile_for_h100s_and_show_their_plugin_apis(shipped):
    found = shipped.json("diff", "jax0.7.0-cuda12", "jax0.7.2-cuda12", "--target", "h100-8")
    assert found["a"]["apis"]["plugin PJRT API"] != found["b"]["apis"]["plugin PJRT API"]
    assert all(found[side]["memory"]["fits"] and found[side]["memory"]["peak_bytes"] for side in "ab")
