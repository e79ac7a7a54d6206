"""The Python API, and what earlier releases stored."""

import shutil

import pytest

import jaxstack
from jaxstack.errors import JaxstackError
from support.project import CHECKOUT, TINY, Folder

pytestmark = pytest.mark.integration

REAL = "jax0.7.0-cpu"


def test_the_designed_calls_build_check_and_push_and_print_nothing(shipped, registry, monkeypatch, capfd):
    monkeypatch.setenv("JAXSTACK_CACHE", str(shipped.cache))
    project = jaxstack.load(shipped.root / "stacks.yaml")
    build = project.build(REAL)
    report = project.check(build)
    assert report.ok
    assert "sharded-train-step" in [check.name for check in report.checks]
    pushed = project.push(build, f"{registry}/api/jax")
    assert (pushed.rev.tag, pushed.rev.digest) == (f"{REAL}-rev1", build.image.digest)
    assert capfd.readouterr() == ("", "")


def test_a_build_of_earlier_inputs_is_not_pushed(tiny, monkeypatch):
    for name, value in tiny.env.items():
        monkeypatch.setenv(name, value)
    tiny.write("train.py", "one")
    project = jaxstack.load(
        tiny.matrix(TINY, "workloads: {w: {stacks: '*', copy: {train.py: /}}}").root / "stacks.yaml"
    )
    first = project.build("*-w")
    tiny.write("train.py", "two")
    project.build("*-w")
    with pytest.raises(JaxstackError, match="no image built from today's inputs"):
        project.push(first, "127.0.0.1:9/jax")


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_an_earlier_matrix_and_its_locks_build_as_they_are(tmp_path, cache, release):
    """The workload has a requirements file, a constraint and a local package."""
    folder = Folder(shutil.copytree(CHECKOUT / "tests/stored" / release, tmp_path / "project"), cache)
    locks = {path: path.read_bytes() for path in folder.root.glob("images/*/requirements.txt")}
    folder.run("build", "--locked", "--no-test", f"{REAL}-app")
    assert folder.shell(f"{REAL}-app", "python -c 'import jax, ours; print(jax.__version__)'") == "0.7.0\n"
    assert {path: path.read_bytes() for path in locks} == locks
