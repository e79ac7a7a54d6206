"""`make test-unit` runs each test that has neither the marker `integration` nor one of HEAVY_FIXTURES."""

import os
import sys
from pathlib import Path
from unittest import mock

import pytest

from jaxstack import conda
from jaxstack.cache import Cache
from jaxstack.oci.store import Store
from support import services
from support.fence import put_up_fence
from support.index import Index
from support.project import Folder
from support.uvproject import write_uv_project

HEAVY_FIXTURES = {"cache", "docker", "doctor", "origin", "registry", "xpk"}
"""They download something, or start a container or a daemon. So does any fixture that uses one of them."""


def pytest_itemcollected(item):
    if HEAVY_FIXTURES & set(item.fixturenames) or item.get_closest_marker("matrix"):
        item.add_marker("integration")


@pytest.fixture(scope="session")
def fence(tmp_path_factory):
    with put_up_fence(tmp_path_factory.mktemp("fence"), os.environ["PATH"]) as fence:
        yield fence


@pytest.fixture(autouse=True)
def fence_in_unit_tests(request, fence):
    """Also under `make test`, so that a missing marker shows at once."""
    if request.node.get_closest_marker("integration"):
        yield
        return
    with pytest.MonkeyPatch.context() as patch:
        for name, value in fence.env.items():
            patch.setenv(name, value)
        yield
    if uses := fence.take_uses():
        advice = "A unit test has no network, container or daemon. Mark it with @pytest.mark.integration."
        pytest.fail(f"This test {', '.join(uses)}. {advice}", pytrace=False)


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """One cache for all workers, so that Debian is set up once. JAXSTACK_TEST_CACHE keeps it between runs."""
    top = tmp_path_factory.getbasetemp()
    top = top.parent if "PYTEST_XDIST_WORKER" in os.environ else top
    folder = Path(os.environ.get("JAXSTACK_TEST_CACHE") or top / "shared").resolve() / "cache"
    with Cache(folder).in_use():
        yield folder


@pytest.fixture(scope="session")
def unit_cache(tmp_path_factory):
    """Enough to lock, with nothing fetched: this interpreter stands in for each of conda-forge's Pythons.

    So pins are resolved for its version, and a test that depends on the stack's is an integration test.
    """

    def link_python(cache, packages, into, **_):
        (into / "bin").mkdir(parents=True)
        (into / "bin" / program).symlink_to(Path(sys.executable).resolve())

    folder = tmp_path_factory.mktemp("unit") / "cache"
    with Cache(folder).in_use(), mock.patch.object(conda, "install", link_python):
        for program in (name for name in conda.SPECS if name.startswith("python")):
            conda.fetch_tool(Cache(folder), program)
    return folder


@pytest.fixture
def project_cache(request):
    return request.getfixturevalue(
        "cache" if request.node.get_closest_marker("integration") else "unit_cache"
    )


@pytest.fixture(scope="session")
def tool(cache):
    """Gives the path of a program from conda-forge."""
    return lambda name: conda.fetch_tool(Cache(cache), name)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "cache")


@pytest.fixture
def index(tmp_path):
    """An index with stand-ins for jax 1.0.0, whose images build in a moment."""
    index = Index(tmp_path / "index")
    index.add_jax()
    yield index
    index.close()


@pytest.fixture
def tiny(tmp_path, project_cache, index):
    """An empty project that uses `index`."""
    return Folder(tmp_path / "project", project_cache, index)


@pytest.fixture
def uv_project(tiny, index):
    with write_uv_project(tiny, index) as folder:
        yield folder


@pytest.fixture(scope="session")
def shipped(tmp_path_factory, cache):
    """The shipped matrix, with jax0.7.0-cpu built from real wheels and checked. Do not change its files."""
    folder = Folder(tmp_path_factory.mktemp("shipped"), cache)
    folder.run("init")
    folder.run("build", "--locked", "jax0.7.0-cpu")
    return folder


@pytest.fixture(scope="session")
def docker():
    with services.docker_daemon() as docker:
        yield docker


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with services.registry(tmp_path_factory.mktemp("registry")) as address:
        yield address
