"""The workflows: their form, the stacks that they choose, and their steps run as they are written."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from publish.gateway import PASSWORD
from publish.places import APP, WORKLOAD

from jaxstack.api import ci
from jaxstack.host import atomic
from support import wheels
from support.project import CHECKOUT, TINY, Folder

GITHUB = CHECKOUT / ".github"
WORKFLOWS = {path.stem: yaml.safe_load(path.read_text()) for path in GITHUB.glob("workflows/*.yml")}
JOBS = {f"{name}/{job}": each for name, flow in WORKFLOWS.items() for job, each in flow["jobs"].items()}
CPU = "jax1.0.0-cpu"


def steps_in(github):
    for path in github.rglob("*.yml"):
        document = yaml.safe_load(path.read_text())
        for job in document.get("jobs", {"": document.get("runs")}).values():
            yield from job.get("steps", ())


def add_workflows(folder):
    for path, content in ci.render_github_files(folder).items():
        atomic.write(folder / path, content)


def commit(folder):
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@a.test commit -qm a"):
        subprocess.run(["git", *command.split()], cwd=folder.root, check=True)


def test_actionlint_finds_nothing_and_can_find_something(tool, tmp_path):
    shutil.copytree(GITHUB, tmp_path / ".github")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert subprocess.run([tool("actionlint")], cwd=tmp_path).returncode == 0
    path = tmp_path / ".github/workflows/jaxstack-publish.yml"
    path.write_text(path.read_text().replace("outputs.stacks", "outputs.stack"))
    assert subprocess.run([tool("actionlint")], cwd=tmp_path, capture_output=True).returncode == 1


def test_our_workflows_are_the_generated_ones():
    """Change templates/ci, then run `make workflows`."""
    ours = [path for path in GITHUB.rglob("*.yml") if "jaxstack-" in str(path.relative_to(GITHUB))]
    assert {path.relative_to(CHECKOUT): path.read_bytes() for path in ours} == ci.render_own_files()


def test_a_users_workflows_fit_their_repository(tool, tmp_path):
    subprocess.run(["git", "init", "-q", "-b", "trunk", tmp_path], check=True)
    (folder := tmp_path / "it's here").mkdir()
    add_workflows(folder)
    assert subprocess.run([tool("actionlint")], cwd=tmp_path).returncode == 0
    text = (tmp_path / ".github/workflows/jaxstack-publish.yml").read_text()
    assert '"trunk"' in text
    (push,) = (step["run"] for step in steps_in(tmp_path / ".github") if " push " in step.get("run", ""))
    assert shlex.split(push)[:4] == ["jaxstack", "--file", "it's here/stacks.yaml", "push"]


def test_every_job_has_the_history_lfs_files_and_submodules(tmp_path):
    add_workflows(tmp_path)
    flows = [yaml.safe_load(path.read_text()) for path in tmp_path.glob(".github/workflows/*.yml")]
    jobs = [job for flow in flows for job in flow["jobs"].values() if "steps" in job]
    assert len(jobs) == 3
    for job in jobs:
        # GitHub's own machines have git-lfs. Without it, the checkout fails.
        if "container" in job:
            assert job["steps"].pop(0)["run"].split()[-2:] == ["git", "git-lfs"]
        assert job["steps"][0]["uses"].startswith("actions/checkout@")
        whole = {"fetch-depth": 0, "lfs": True, "submodules": "recursive"}
        assert job["steps"][0]["with"] == whole | {"persist-credentials": False}


@pytest.mark.parametrize(
    ("direct", "source"),
    [
        (
            {"url": "https://a.test/j", "vcs_info": {"vcs": "git", "commit_id": "abc"}, "subdirectory": "s"},
            "git+https://a.test/j@abc#subdirectory=s\n",
        ),
        ({"url": "https://a.test/j.whl", "archive_info": {}}, "https://a.test/j.whl\n"),
        ({"url": "https://a.test/j.whl?token=made-up", "archive_info": {}}, None),
        ({"url": "https://made-up@a.test/j.whl", "archive_info": {}}, None),
        ({"url": "file:///src/jaxstack", "dir_info": {}}, None),
    ],
)
def test_the_workflows_install_jaxstack_from_where_the_user_did(tmp_path, monkeypatch, direct, source):
    atomic.write(tmp_path / "site/jaxstack-1.dist-info/direct_url.json", json.dumps(direct).encode())
    atomic.write(tmp_path / "site/jaxstack-1.dist-info/METADATA", b"Name: jaxstack\nVersion: 1\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert ci.render_github_files(tmp_path).get(ci.SOURCE_FILE) == (source and source.encode())
    atomic.write(tmp_path / ci.SOURCE_FILE, b"the user's own")
    assert ci.SOURCE_FILE not in ci.render_github_files(tmp_path)


def test_actions_are_pinned_and_no_expression_is_pasted_into_a_command():
    for step in steps_in(GITHUB):
        assert (
            "${{" not in step["run"]
            if "run" in step
            else re.fullmatch(r"\./.*|.*@[0-9a-f]{40}", step["uses"])
        )


def test_only_the_default_branch_publishes_and_only_two_jobs_may_write():
    assert all("write" not in flow["permissions"].values() for flow in WORKFLOWS.values())
    writers = {name for name, job in JOBS.items() if "write" in job.get("permissions", {}).values()}
    assert writers == {"jaxstack-publish/publish", "lock/propose"}
    assert not [step for step in JOBS["lock/propose"]["steps"] if "run" in step]
    assert JOBS["jaxstack-publish/publish"]["needs"] == "plan"
    condition = JOBS["jaxstack-publish/plan"]["if"]
    assert condition.startswith("github.ref_name == github.event.repository.default_branch && ")


def test_a_change_touches_only_the_stacks_that_it_feeds(app):
    def changed(reference="HEAD"):
        return app.json("changed", "--since", reference)

    app.run("render")
    assert (
        "git"
        in app.run(
            "changed", "--since", "HEAD", env={"GIT_CEILING_DIRECTORIES": str(app.root.parent)}, status=2
        ).stderr
    )
    commit(app)
    app.write("README.md", "words")
    app.matrix("# a comment\n", TINY, WORKLOAD)
    assert changed() == []
    app.edit()
    assert changed() == [APP]
    commit(app)
    assert (changed(), changed("HEAD~1")) == ([], [APP])
    app.matrix(TINY, WORKLOAD.replace("copy:", "checks: [ls], copy:"))
    assert changed() == [APP]
    app.matrix(TINY, WORKLOAD, "env: {A: b}\n")
    assert changed() == [CPU, APP]
    # A stack that lacks its lock is built, and fails there, unless it is a TPU stack.
    app.matrix(TINY.replace("[cpu]", "[cpu, tpu, cuda12]"), WORKLOAD)
    assert changed() == ["jax1.0.0-cuda12"]
    app.matrix(TINY, WORKLOAD)
    (app.root / "images" / CPU / "Dockerfile").write_bytes(b"from another release of jaxstack")
    assert changed() == [CPU]
    assert changed("0" * 40) == changed("") == [CPU, APP]
    assert "no such commit" in app.run("changed", "--since", "mian", status=2).stderr


@pytest.mark.parametrize("lfs", [False, pytest.param(True, marks=pytest.mark.matrix)])
def test_submodules_and_lfs_files_are_compared_by_their_content(app, lfs):
    inner = Folder(app.root / "app/inner", app.cache)
    for folder in (inner, app):
        folder.git("init", "-q")
        if lfs:
            folder.git("lfs", "install", "--local")
            folder.git("lfs", "track", "*.model")
    inner.write("a.model", "1")
    app.write("app/b.model", "1")
    app.run("render")
    commit(inner)
    app.git("submodule", "add", "./app/inner", "app/inner")
    commit(app)
    assert app.json("changed", "--since", "HEAD") == []
    inner.write("a.model", "2")
    commit(inner)
    commit(app)
    assert app.json("changed", "--since", "HEAD") == []
    assert app.json("changed", "--since", "HEAD~1") == [APP]
    # A runner has the LFS files of one commit only.
    app.write("app/b.model", "2")
    commit(app)
    for path in app.root.glob(f".git/lfs/objects/*/*/{hashlib.sha256(b'1').hexdigest()}"):
        path.unlink()
    assert app.json("changed", "--since", "HEAD~1") == [APP]


@pytest.fixture
def runner(app, tmp_path):
    """Runs in `app` the step that holds a word, with this environment's jaxstack on PATH."""
    files = {name: str(tmp_path / name) for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "GITHUB_PATH")}
    inherited = {name: value for name, value in app.env.items() if not name.startswith(("MAKE", "ARGS"))}
    inherited["PATH"] = f"{Path(sys.executable).parent}:{inherited['PATH']}"

    def run(word, *, status=0, **env):
        (script,) = {step["run"] for step in steps_in(app.root / ".github") if word in step.get("run", "")}
        command = ["bash", "-ec", script.replace("/spare", str(tmp_path / "spare"))]
        result = subprocess.run(
            command, cwd=app.root, env=inherited | files | env, capture_output=True, text=True
        )
        assert result.returncode == status, result.stdout + result.stderr
        written = "".join(Path(path).read_text() for path in files.values() if Path(path).exists())
        return result.stdout if status else written

    return run


def test_a_users_steps_take_a_change_to_the_registry(app, remote, runner, tmp_path):
    app.run("render")
    add_workflows(app.root)
    commit(app)
    app.edit()
    assert "> .github/jaxstack-source.txt" in runner("--quiet", SOURCE="", status=1)
    assert runner("changed", SINCE="HEAD") == f"stacks={json.dumps([APP])}\n"

    (tmp_path / "spare/dotnet/sdk").mkdir(parents=True)
    runner("-delete")
    assert list((tmp_path / "spare/dotnet").iterdir()) == []

    remote.log_in(None)
    runner("login", status=2)
    runner("login", JAXSTACK_REGISTRY_PASSWORD=PASSWORD)
    runner("build", STACK=APP, OPTIONS="--no-test")
    digest = app.judge().digest
    assert digest[7:19] in runner("report", STACK=APP)
    published = runner("push", STACK=APP, JAXSTACK_SIGNING_KEY="")
    assert published.endswith(f"\n{remote.name}:{APP}-rev1@{digest}\n")


def test_a_forks_pull_request_is_checked_with_no_variable_or_token(app, runner, tmp_path):
    wheel = wheels.wheel(app.root, "stand-in", "1", {"m.py": "f = print"}, scripts={"jaxstack": "m:f"})
    add_workflows(app.root)
    app.write(ci.SOURCE_FILE, f"./{wheel.name}\r\n")
    app.run("render")
    commit(app)
    app.edit()
    for name in ("check", "changed"):
        text = (app.root / f".github/workflows/jaxstack-{name}.yml").read_text()
        assert not re.search(r"secrets\.|id-token|vars\.(?!JAXSTACK_SOURCE|REGISTRY)", text)
    fork = {"SOURCE": "", "JAXSTACK_REGISTRY": "", "STACK": APP, "RUNNER_TEMP": str(tmp_path)}
    installed = runner("--quiet", GIT_CONFIG_GLOBAL=str(tmp_path / "gitconfig"), **fork)
    assert Path(installed.strip(), "jaxstack").exists()
    assert f"stacks={json.dumps([APP])}" in runner("changed", SINCE="HEAD", **fork)
    runner("build", OPTIONS="--no-test", **fork)
    assert app.judge().digest[7:19] in runner("report", **fork)


@pytest.mark.matrix
def test_the_setup_step_installs_jaxstack_outside_the_checkout(app, runner, tmp_path):
    add_workflows(app.root)
    index = {name: os.environ.get(name, "") for name in ("PIP_INDEX_URL", "PIP_CONFIG_FILE", "PIP_CERT")}
    settings = {"RUNNER_TEMP": str(tmp_path), "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig")}
    folder = runner("--quiet", SOURCE=str(CHECKOUT), **index, **settings).strip()
    subprocess.run([f"{folder}/jaxstack", "init", "--shipped", "--ci=github", tmp_path / "new"], check=True)
    assert (tmp_path / "new/.github/workflows/jaxstack-check.yml").exists()


def test_our_lock_steps_write_what_is_missing(app, runner, tmp_path):
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(CHECKOUT / name, app.root)
    shutil.copytree(GITHUB, app.root / ".github")
    (app.root / ".venv").mkdir()
    (app.root / ".venv/bin").symlink_to(Path(sys.executable).parent)
    (app.root / ".venv/.ready").touch()

    (tmp_path / "spare/dotnet/sdk").mkdir(parents=True)
    runner("make room", status=2, GITHUB_ACTIONS="")
    assert (tmp_path / "spare/dotnet/sdk").exists()
    runner("make room", GITHUB_ACTIONS="true")
    assert list((tmp_path / "spare/dotnet").iterdir()) == []

    app.matrix(TINY.replace("[cpu]", "[cpu, cuda12]"))
    runner("make lock")
    assert "jax-cuda12-plugin" in app.pins("jax1.0.0-cuda12")
    before = (app.root / "stacks.yaml").read_text()
    runner("add latest")
    assert (app.root / "stacks.yaml").read_text() == before
