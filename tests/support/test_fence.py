"""A unit test that reaches out fails, even if it swallows the error."""

import shutil
import sys

from support.commands import run
from support.project import CHECKOUT

TESTS = """
import contextlib, subprocess, urllib.request
import docker, pytest

def test_container():
    subprocess.run(["sh", "-c", "bwrap --version"])

def test_network(index):
    with contextlib.suppress(OSError):  # only 127.0.0.1 is reached directly
        urllib.request.urlopen(index.url.replace("127.0.0.1", "localhost"))

def test_daemon():
    with contextlib.suppress(docker.errors.DockerException):
        docker.from_env()

def test_loopback(index):
    urllib.request.urlopen(f"{index.url}/jax/").close()

def test_heavy_fixture(shipped): ...

@pytest.mark.matrix
def test_matrix(): ...
"""


def test_each_use_is_named_and_integration_tests_are_left_out(tmp_path):
    shutil.copy(CHECKOUT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_it.py").write_text(TESTS)
    options = ["-c", CHECKOUT / "pyproject.toml", "-Wignore", "-pno:cacheprovider", "-m", "not integration"]
    output = run([sys.executable, "-m", "pytest", *options, "test_it.py"], cwd=tmp_path, status=1).stdout
    for use in ("ran bwrap", "sent GET http://localhost:", "sent GET /version"):
        assert f"This test {use}" in output
    assert "4 passed, 2 deselected, 3 errors" in output
