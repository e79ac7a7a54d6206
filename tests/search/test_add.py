import json
import os

import pytest
from click.testing import CliRunner

from jax_doctor.results import Report, Result
from jaxstack import runtime
from jaxstack.checks import suite
from jaxstack.cli import jaxstack
from jaxstack.errors import JaxstackError
from support.project import Folder

MATRIX = """\
    packages: [newlib]  # ours
    devices: [cpu, tpu, cuda12]
    jax:
      "1.0.0": {as_of: 2025-02-01}  # the first
    """
WORKS, BREAKS = {"newlib.py": ""}, {"newlib.py": "raise ImportError('gone from jax')"}


def importing(store, build, own, options):
    """In place of the checks, which stand-ins for jax cannot pass: does the library import in the image?"""
    outcome = runtime.run(store, build.image, runtime.Job(["python", "-c", "import newlib"]))
    result = Result("imports", "fail" if outcome.status else "pass", outcome.stderr, ("newlib",))
    return Report((*(Result(name, "pass", "") for name in build.stack.device.required_checks), result))


@pytest.fixture
def add(tiny, index, monkeypatch):
    index.add_jax("2.0.0", day="2025-03-01", python=">=3.12")
    monkeypatch.chdir(tiny.matrix(MATRIX).root)
    monkeypatch.setattr(suite, "run", importing)
    for name in set(os.environ) - set(tiny.env):
        monkeypatch.delenv(name)
    for name, value in tiny.env.items():
        monkeypatch.setenv(name, value)

    def run(*arguments):
        result = CliRunner().invoke(
            jaxstack, ["add", *arguments, "--json"], standalone_mode=False, catch_exceptions=False
        )
        return result.return_value, json.loads(result.stdout)

    return run


@pytest.mark.integration
def test_a_later_date_is_found_and_a_refused_device_is_added_unlocked(add, tiny, index):
    index.add("newlib", "1", BREAKS)
    index.add("newlib", "2", WORKS, day="2025-03-30")
    index.fault = lambda handler: "libtpu" in handler.path and handler.reply(403)
    before = (tiny.root / "stacks.yaml").read_text()
    status, result = add("latest")
    assert (status, [attempt["as_of"] for attempt in result["attempts"]]) == (0, ["2025-03-19", "2025-04-02"])
    assert (tiny.root / "stacks.yaml").read_text() == before + '  "2.0.0": {as_of: 2025-04-02}\n'
    assert "refused libtpu" in result["unlocked"]["jax2.0.0-tpu"]
    assert (tiny.root / "images/jax2.0.0-tpu/Dockerfile").exists()
    assert [(each["lock"], each["checks"]) for each in tiny.json("list", "jax2*")] == [
        ("current", "pass"),
        ("missing", None),
        ("current", None),
    ]
    tiny.run("render", "--check", "jax2*")


@pytest.mark.integration
def test_a_library_is_held_back_and_a_lost_device_gives_way_to_its_kin(add, tiny, index):
    index.add_jax("3.0.0", day="2025-04-01", devices=["cuda13"])
    index.add("newlib", "1", WORKS)
    index.add("newlib", "2", BREAKS, day="2025-03-10")
    tiny.matrix(MATRIX.replace("cpu, tpu, ", ""), "workloads: {job: {stacks: jax*}}")
    status, result = add("3.0", "--as-of", "2025-04-10")
    assert (status, result["locked"]) == (0, ["jax3.0.0-cuda13", "jax3.0.0-cuda13-job"])
    assert result["entry"] == {
        "as_of": "2025-04-10",
        "devices": ["cuda13"],
        "dates": {"newlib": "2025-01-01"},
    }
    assert tiny.pins("jax3.0.0-cuda13-job")["newlib"] == "1"


@pytest.mark.integration
def test_where_nothing_passes_nothing_changes_and_the_culprit_is_named(add, tiny, index, snapshot):
    index.add("newlib", "1", BREAKS)
    index.add("newlib", "2", BREAKS, day="2025-03-10")
    before = snapshot(tiny.root)
    status, result = add("2.0.0", "--as-of", "2025-04-01")
    assert (status, result["culprits"]) == (1, ["newlib==2"])
    assert [attempt["packages"]["newlib"] for attempt in result["attempts"]] == ["2", "1"]
    assert snapshot(tiny.root) == before


@pytest.mark.integration
def test_a_release_that_needs_a_newer_python_gets_it(add, tiny, index):
    index.add("newlib", "1", WORKS)
    tiny.matrix(MATRIX, 'python: "3.11"')
    entry = add("2.0.0", "--device", "cpu")[1]["entry"]
    assert entry == {"as_of": "2025-03-19", "devices": ["cpu"], "python": "3.12"}


@pytest.mark.integration
def test_checks_that_did_not_run_add_nothing(add, tiny, index, monkeypatch, snapshot):
    index.add("newlib", "0.1", WORKS)
    monkeypatch.setattr(suite, "run", lambda *_: Report((Result("backend-init", "unverified", "no AVX"),)))
    before = snapshot(tiny.root)
    with pytest.raises(JaxstackError, match=r"cannot be checked on this machine.*no AVX"):
        add("2.0.0")
    assert snapshot(tiny.root) == before


@pytest.mark.integration
def test_an_edit_made_during_the_checks_is_not_lost(add, tiny, index, monkeypatch):
    def editing(*arguments):
        tiny.matrix(MATRIX, "# a new thought")
        return importing(*arguments)

    index.add("newlib", "1", WORKS)
    monkeypatch.setattr(suite, "run", editing)
    with pytest.raises(JaxstackError, match="was changed meanwhile"):
        add("2.0.0", "--device", "cpu")
    assert (tiny.root / "stacks.yaml").read_text().endswith("# a new thought")
    assert not (tiny.root / "images").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["latest"], 0, "has jax 1.0.0 already"),
        (["newest"], 2, "`newest` is not a version"),
        (["1.0.1"], 2, "the index has no wheel of jax 1.0.1"),
        (["0.9.0", "--device", "cuda13"], 2, "jax 0.9.0 has no cuda13 plugin"),
        (["0.9.0", "--as-of", "2024-01-01"], 2, "give a day from 2025-01-01"),
        (["0.9.0", "--as-of", "2025-02-01"], 1, "newlib was not found"),
    ],
)
def test_what_cannot_or_need_not_be_added_changes_nothing(tiny, index, snapshot, arguments, status, words):
    index.add_jax("0.9.0")
    before = snapshot(tiny.matrix(MATRIX).root)
    result = tiny.run("add", *arguments, status=status)
    assert words in " ".join((result.stdout + result.stderr).split())
    assert snapshot(tiny.root) == before


@pytest.mark.matrix
def test_real_releases_are_added_or_refused_by_the_real_checks(tmp_path, cache):
    folder = Folder(tmp_path, cache).matrix("packages: [flax]\ndevices: [cpu]\njax: [0.7.0]\n")
    assert folder.json("add", "0.7.2")["locked"] == ["jax0.7.2-cpu"]
    refused = folder.json("add", "0.12.2", "--as-of", "2027-01-01", status=1)
    assert refused["culprits"] == ["flax==0.12.12"]
    assert [(each["name"], each["checks"]) for each in folder.json("list")][1:] == [("jax0.7.2-cpu", "pass")]
