import shutil
import sys
from types import SimpleNamespace

import pytest
from publish import gateway as servers
from publish.places import APP, App, Remote

from support.commands import uv
from support.index import Index


@pytest.fixture(scope="session")
def origin(tmp_path_factory):
    with servers.origin(tmp_path_factory.mktemp("origin")) as origin:
        yield origin


@pytest.fixture
def gateway(origin):
    gateway = servers.Gateway(origin)
    yield gateway
    gateway.close()


@pytest.fixture(scope="session")
def seed(tmp_path_factory, cache, origin):
    """A project that is locked, and a repository that holds the layers which all its copies share."""
    folder = tmp_path_factory.mktemp("seed")
    index = Index(folder / "index")
    index.add_jax()
    app = App(folder / "project", cache, index).start()
    remote = Remote(origin, origin.address, folder / "docker")
    app.outside.run("lock")
    image = app.build()
    app.run("push", APP, env=remote.env)
    yield SimpleNamespace(app=app, index=index, remote=remote, layers=image.layers[:-1])
    index.close()


@pytest.fixture
def remote(tmp_path, gateway, seed):
    """A repository behind the gateway that has no tags, and lacks only `app`'s top layer."""
    remote = Remote(gateway.origin, gateway.address, tmp_path / "docker")
    remote.mount(seed.layers, seed.remote)
    return remote


@pytest.fixture
def app(tmp_path, cache, seed, remote):
    """A project that is not built yet, whose pushes go to `remote`."""
    app = App(shutil.copytree(seed.app.root, tmp_path / "my project"), cache, seed.index)
    app.env |= remote.env
    app.edit()
    return app


@pytest.fixture(scope="session")
def xpk(tmp_path_factory):
    """The folder of the real xpk's programs. Its own pins keep it out of this environment."""
    venv = tmp_path_factory.mktemp("xpk")
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, "xpk==1.16.0")
    yield venv / "bin"
    shutil.rmtree(venv)
