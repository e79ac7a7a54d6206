"""The TPU path, with real jax and a stand-in for libtpu."""

from contextlib import closing

import pytest
from doctor.environments import shared_library

from support.index import Index
from support.project import CHECKOUT, TINY, Folder

pytestmark = pytest.mark.integration

STACK = "jax0.7.0-tpu"
LIBTPU = {
    "libtpu/__init__.py": (
        "import os\n"
        "def get_library_path(): return os.path.join(os.path.dirname(__file__), 'libtpu.so')\n"
        "def configure_library_path(): os.environ.setdefault('TPU_LIBRARY_PATH', get_library_path())\n"
    ),
}


@pytest.fixture
def real_index(tmp_path):
    index = Index(tmp_path / "index", forward=True)
    yield index
    index.close()


@pytest.fixture
def starter(tmp_path, cache, real_index):
    folder = Folder(tmp_path / "project", cache, real_index)
    folder.run("init")
    # A repository whose index serves libtpu ships this lock, with the real wheel's hashes.
    (folder.root / "images" / STACK / "requirements.txt").unlink(missing_ok=True)
    folder.run("render", STACK)
    return folder


def test_a_refusal_is_named_and_nothing_is_written(starter, real_index):
    real_index.fault = lambda request: "libtpu" in request.path and request.reply(403)
    before = {path: path.read_bytes() for path in starter.root.rglob("*") if path.is_file()}
    assert "refused libtpu (HTTP 403" in starter.run("build", STACK, status=1).stderr
    assert {path: path.read_bytes() for path in starter.root.rglob("*") if path.is_file()} == before
    assert starter.json("list", STACK)[0]["digest"] is None


def test_with_an_index_that_serves_libtpu_the_stack_is_locked_built_and_checked(
    starter, real_index, tmp_path
):
    library = shared_library(tmp_path / "lib.so", (CHECKOUT / "tests/doctor/fake_libtpu.c").read_text())
    for version in ("0.0.19.1", "0.0.20"):
        real_index.add("libtpu", version, LIBTPU | {"libtpu/libtpu.so": library.read_bytes()})
    statuses = {
        check["name"]: check["status"] for check in starter.json("build", STACK)[STACK]["report"]["checks"]
    }
    passed = ("versions", "cpu-train-step", "numerics", "backend-init", "pjrt-options")
    assert {statuses[name] for name in passed} == {"pass"}
    assert statuses["sharded-train-step"] == "unverified"
    assert starter.pins(STACK).items() >= (starter.pins("jax0.7.0-cpu") | {"libtpu": "0.0.19.1"}).items()
    assert starter.json("list", STACK)[0]["checks"] == "pass"


@pytest.mark.parametrize("setting", ["PIP_EXTRA_INDEX_URL", "UV_INDEX", "PIP_FIND_LINKS"])
def test_a_second_source_may_serve_what_the_index_refuses(tiny, index, tmp_path, setting):
    index.fault = lambda request: "libtpu" in request.path and request.reply(403)
    with closing(Index(tmp_path / "second")) as second:
        second.add("libtpu", "1.0.0.1", {"libtpu.py": f"# {setting}"})
        tiny.env[setting] = str(second.folder) if setting == "PIP_FIND_LINKS" else second.url
        excuse = "dates: {libtpu: any}" if setting == "PIP_FIND_LINKS" else ""
        tiny.matrix(TINY.replace("[cpu]", "[tpu]"), excuse).image("jax1.0.0-tpu")
    assert tiny.pins("jax1.0.0-tpu")["libtpu"] == "1.0.0.1"
