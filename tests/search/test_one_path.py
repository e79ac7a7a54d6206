"""`lock -P`, `add`, `fix` and `bisect` see a project's own lock, device and origins as `lock` does."""

import hashlib
import os
import re
import subprocess
from contextlib import closing
from datetime import date

import pytest
from uv import find_uv_bin

from jax_doctor.results import Report, Result
from jaxstack import runtime
from jaxstack.api import upkeep
from jaxstack.checks import suite
from jaxstack.errors import InputError
from jaxstack.host.progress import Reporter
from jaxstack.lock import locks
from jaxstack.pins import artifacts
from jaxstack.search import between
from support.index import Index
from support.project import TINY

STACK = "jax1.0.0-cpu-w"
WORKLOAD = "workloads: {w: {stacks: 'jax*', %s}}\n"
PYPROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = %s\n'
POETRY_LOCK = """\
[[package]]
name = "lib"
version = "1"
groups = ["main"]
files = [{file = "lib-1-py3-none-any.whl", hash = "sha256:%s"}]
[metadata]
lock-version = "2.1"
"""


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def said():
    return []


@pytest.fixture
def project(tiny, said, monkeypatch):
    """Opens the folder in this process. The checks, which stand-ins for jax cannot pass, all pass."""
    for name in set(os.environ) - set(tiny.env):
        monkeypatch.delenv(name)
    for name, value in tiny.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tiny.root)
    names = ("backend-init", "sharded-train-step", "numerics")
    monkeypatch.setattr(suite, "run", lambda *_: Report(tuple(Result(name, "pass", "") for name in names)))

    def open_project():
        opened = tiny.open()
        opened.reporter = Reporter()
        opened.reporter.say = said.append
        return opened

    return open_project


@pytest.fixture
def move(project):
    def run(*requests, stacks=(STACK,)):
        opened = project()
        changed = upkeep.upgrade_packages(opened, opened.matrix.select(stacks), requests)
        return {name: list(map(str, each)) for name, each in changed.items() if each}

    return run


@pytest.fixture
def lib(index):
    index.add("other", "1")
    index.add("other", "2", day="2025-07-01")
    return index.add("lib", "1")


def lock_with_uv(tiny, index, dependencies, *more):
    tiny.write("pyproject.toml", PYPROJECT % dependencies)
    env = tiny.env | {"UV_DEFAULT_INDEX": index.url}
    subprocess.run([find_uv_bin(), "-q", *(more or ["lock"])], cwd=tiny.root, env=env, check=True)


def refuse_libtpu(index):
    index.fault = lambda request: "libtpu" in request.path and request.reply(403)


@pytest.fixture
def private(tiny, index, lib, tmp_path):
    """The hash of a private lib 1, for which the stack's lock from 0.2.0 has the public one."""
    tiny.matrix(TINY, WORKLOAD % "packages: [lib, other]").lock(STACK)
    path = tiny.root / "images" / STACK / "requirements.txt"
    path.write_text(re.sub(r"# settings: .*\n", "", path.read_text()))
    with closing(Index(tmp_path / "private")) as ours:
        wheel = ours.add("lib", "1", {"lib.py": f"# {tmp_path}"}, day=None)
        tiny.matrix(TINY, WORKLOAD % f"packages: [lib, other], indexes: ['{ours.url}']")
        yield sha256(wheel)


@pytest.mark.parametrize("request_", ["other", "other==1"])
def test_a_substitute_is_replaced_and_named_whether_or_not_a_pin_moves(
    private, project, move, said, request_
):
    move(request_)
    locks = project().locks(STACK)
    assert (locks.state, locks.pins["lib"].hashes) == ("current", (private,))
    assert len([line for line in said if "held a substitute: lib==1" in line]) == 1


@pytest.mark.integration
def test_fix_does_not_judge_a_substitute(private, project, said):
    upkeep.fix(project(), STACK)
    assert any("held a substitute: lib==1" in line for line in said)


@pytest.mark.parametrize("lock", ["uv.lock", "pylock.toml", "poetry.lock"])
def test_what_the_projects_lock_fixes_is_refused_and_the_rest_moves(tiny, index, lib, move, snapshot, lock):
    if lock == "poetry.lock":
        tiny.write(lock, POETRY_LOCK % sha256(lib))
    else:
        lock_with_uv(tiny, index, '["lib"]', *(["export", "-o", lock] if lock == "pylock.toml" else []))
    index.add("lib", "2", day="2025-07-01")
    tiny.matrix(TINY, WORKLOAD % f"requirements: [{lock}], packages: [other]").lock(STACK)
    before = snapshot(tiny.root)
    for request in ("lib==99", "lib==2", "lib"):
        with pytest.raises(InputError, match=f"takes lib from {lock}, which has lib==1. Move it there"):
            move(request)
    assert (move("lib==1"), snapshot(tiny.root)) == ({}, before)
    assert move("other") == {STACK: ["other 1 -> 2"]}


def test_a_stack_that_does_not_follow_the_others_is_named(tiny, index, lib, move, said):
    index.add("lib", "2", day="2025-07-01")
    tiny.matrix(TINY, "packages: [lib]\n", WORKLOAD % "packages: [lib<2]").lock(STACK)
    assert move("lib==2", stacks=[]) == {"jax1.0.0-cpu": ["lib 1 -> 2"]}
    assert f"{STACK} has lib==1, as lib==2 does not fit" in said


def test_a_workload_that_follows_only_part_of_the_way_is_named(tiny, index, lib, move, said):
    for version in "23":
        index.add("lib", version, day="2025-07-01")
    tiny.matrix(TINY, "packages: [lib]\n", WORKLOAD % "packages: [lib<3]").lock(STACK)
    assert move("lib==3", stacks=["jax1.0.0-cpu"])[STACK] == ["lib 1 -> 2"]
    assert f"{STACK} has lib==2, as lib==3 does not fit" in said


def test_two_requests_for_one_package_both_count(tiny, lib, move):
    tiny.matrix(TINY, WORKLOAD % "packages: [other]")
    with pytest.raises(InputError, match="cannot take other==1,==2"):
        move("other==1", "other==2")


def test_a_pin_moves_under_the_lowest_resolution_and_with_no_upload_time(tiny, index, lib, move):
    index.add("undated", "1", day=None)
    tiny.matrix(TINY, WORKLOAD % "packages: [other, undated], resolution: lowest").lock(STACK)
    index.add("undated", "2", day=None)
    assert move("other", "undated") == {STACK: ["other 1 -> 2", "undated 1 -> 2"]}


def test_a_device_moves_with_its_parent(tiny, lib, move):
    tiny.matrix(TINY.replace("[cpu]", "[cpu, cuda12]"), "packages: [other]")
    moved = move("other", stacks=["jax1.0.0-cuda12"])
    assert moved == {"jax1.0.0-cpu": ["other 1 -> 2"], "jax1.0.0-cuda12": ["other 1 -> 2"]}


@pytest.mark.parametrize("entry", ["packages: [.]", "requirements: [pyproject.toml]"])
def test_a_pin_moves_on_cpu_although_the_project_asks_for_a_tpu(tiny, index, lib, move, entry):
    refuse_libtpu(index)
    tiny.write("pyproject.toml", PYPROJECT % '["jax[tpu]", "other"]')
    tiny.matrix(TINY, WORKLOAD % entry).lock(STACK)
    assert move("other") == {STACK: ["other 1 -> 2"]}


@pytest.mark.parametrize("has_lock", [False, True])
def test_the_sets_of_a_bisect_have_the_stacks_device(tiny, index, project, has_lock):
    index.add("libtpu", "1.0.0")
    for version in "123":
        index.add("lib", version, day=f"2025-0{version}-01")
    tiny.write("pyproject.toml", PYPROJECT % '["jax[tpu]", "lib"]')
    if has_lock:
        lock_with_uv(tiny, index, '["jax[tpu]", "lib"]')
    bad = tiny.matrix(TINY, WORKLOAD % "packages: [.]").lock(STACK)[0]
    good = tiny.matrix(TINY, WORKLOAD % "packages: [.], overrides: [lib==1]").lock(STACK)[0]
    tiny.matrix(TINY, WORKLOAD % "packages: [.]").lock(STACK, upgrade=True)
    with (opened := project()).working():
        stored = locks.read(opened.store, stack := opened.stack(STACK))
        downloads = artifacts.open_downloads(opened.store, stored.declared)
        ends = between.Point(good, "2025-01-01"), between.Point(bad, "2025-06-01")
        span = between.Span(downloads, between.frame(downloads, stack, stored, good, bad), *ends)
        middle = span.at("1.0.0", "2025-02-01").pins
    assert (middle.keys(), middle["lib"].version) == (bad.keys(), "2")


@pytest.mark.integration
def test_add_leaves_a_workload_unlocked_whose_own_lock_has_another_jax(tiny, index, project):
    lock_with_uv(tiny, index, '["jax"]')
    index.add_jax("2.0.0", day="2025-03-01")
    tiny.matrix(TINY, WORKLOAD % "requirements: [uv.lock]")
    added = upkeep.add(project(), "2.0.0")
    assert added.locked == ["jax2.0.0-cpu"]
    assert "uv.lock has jax==1.0.0" in added.unlocked["jax2.0.0-cpu-w"]


@pytest.mark.integration
def test_add_holds_back_one_culprit_after_another(tiny, index, project, monkeypatch):
    for name in ("lib", "other"):
        index.add(name, "1")
        index.add(name, "2", day="2025-02-01")
    index.add_jax("2.0.0", day="2025-03-01")
    passing = suite.run().checks

    def blame_the_first_new_one(store, build, *_):
        listing = runtime.run(
            store, build.image, runtime.Job(["sh", "-c", "ls /opt/venv/lib/*/site-packages"])
        )
        new = [name for name in ("lib", "other") if f"{name}-2.dist-info" in listing.stdout]
        return Report((*passing, Result("imports", "fail" if new else "pass", "", tuple(new[:1]))))

    monkeypatch.setattr(suite, "run", blame_the_first_new_one)
    tiny.matrix(TINY, "packages: [lib, other]")
    added = upkeep.add(project(), "2.0.0", as_of=date(2025, 4, 1))
    assert added.entry["dates"] == {"lib": "2025-01-01", "other": "2025-01-01"}


def test_a_python_for_two_stacks_is_refused(tiny, project):
    tiny.matrix(TINY, WORKLOAD % "packages: []")
    with pytest.raises(InputError, match="--python is for lock files"):
        upkeep.read_pair(project(), "jax1.0.0-cpu", STACK, "3.11")
