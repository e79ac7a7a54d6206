import os
from pathlib import Path

import pytest

from jaxstack.cache import Cache
from support import services
from support.index import Index
from support.project import Folder


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """One cache for all workers, so that Debian is set up once. JAXSTACK_TEST_CACHE keeps it between runs."""
    top = tmp_path_factory.getbasetemp()
    top = top.parent if "PYTEST_XDIST_WORKER" in os.environ else top
    folder = Path(os.environ.get("JAXSTACK_TEST_CACHE") or top / "shared").resolve() / "cache"
    with Cache(folder).in_use():
        yield folder


@pytest.fixture
def index(tmp_path):
    """An index with stand-ins for jax 1.0.0, whose images build in a moment."""
    index = Index(tmp_path / "index")
    index.add_jax()
    yield index
    index.close()


@pytest.fixture
def tiny(tmp_path, cache, index):
    """An empty project that uses `index`."""
    return Folder(tmp_path / "project", cache, index)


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
