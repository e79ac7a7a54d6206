"""The workflows: their form, the stacks that they choose, and their steps run as they are written."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from publish.gateway import PASSWORD
from publish.places import APP, WORKLOAD

from support.project import CHECKOUT, TINY

GITHUB = CHECKOUT / ".github"
WORKFLOWS = {path.stem: yaml.safe_load(path.read_text()) for path in GITHUB.glob("workflows/*.yml")}
BUILD = yaml.safe_load((GITHUB / "actions/build/action.yml").read_text())["runs"]["steps"]
JOBS = {f"{name}/{job}": each for name, flow in WORKFLOWS.items() for job, each in flow["jobs"].items()}
STEPS = [*BUILD, *(step for job in JOBS.values() for step in job.get("steps", ()))]
CPU = "jax1.0.0-cpu"


def commit(folder):
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@a.test commit -qm a"):
        subprocess.run(["git", *command.split()], cwd=folder.root, check=True)


def test_actionlint_finds_nothing_and_can_find_something(tool, tmp_path):
    shutil.copytree(GITHUB, tmp_path / ".github")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert subprocess.run([tool("actionlint")], cwd=tmp_path).returncode == 0
    path = tmp_path / ".github/workflows/publish.yml"
    path.write_text(path.read_text().replace("outputs.stacks", "outputs.stack"))
    assert subprocess.run([tool("actionlint")], cwd=tmp_path, capture_output=True).returncode == 1


def test_a_step_is_one_command_or_a_pinned_action():
    for step in STEPS:
        if "run" in step:
            assert re.fullmatch(r'(make|\.venv/bin/jaxstack)( [\w"$=/-]+)+( >> "\$GITHUB_\w+")?', step["run"])
        else:
            assert re.fullmatch(r"\./.*|.*@[0-9a-f]{40}", step["uses"])


def test_only_main_publishes_and_only_two_jobs_may_write():
    assert all("write" not in flow["permissions"].values() for flow in WORKFLOWS.values())
    writers = {name for name, job in JOBS.items() if "write" in job.get("permissions", {}).values()}
    assert writers == {"publish/publish", "lock/propose"}
    assert not [step for step in JOBS["lock/propose"]["steps"] if "run" in step]
    assert JOBS["publish/publish"]["needs"] == "plan"
    assert JOBS["publish/plan"]["if"].startswith("github.ref == 'refs/heads/main' && ")
    order = [step.get("uses", "").partition("@")[0] for step in JOBS["publish/publish"]["steps"]]
    assert order.index("./.github/actions/build") < order.index("google-github-actions/auth")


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


@pytest.fixture
def runner(app, tmp_path):
    """Runs a step's command in `app`, with this checkout's Makefile and this environment as its .venv."""
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(CHECKOUT / name, app.root)
    (app.root / ".venv").mkdir()
    (app.root / ".venv/bin").symlink_to(Path(sys.executable).parent)
    (app.root / ".venv/.ready").touch()
    files = {name: str(tmp_path / name) for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    inherited = {name: value for name, value in app.env.items() if not name.startswith(("MAKE", "ARGS"))}

    def run(word, *, status=0, **env):
        (script,) = {step["run"] for step in STEPS if word in step.get("run", "")}
        command = ["bash", "-ec", script.replace("/spare", str(tmp_path / "spare"))]
        result = subprocess.run(
            command, cwd=app.root, env=inherited | files | env, capture_output=True, text=True
        )
        assert result.returncode == status, result.stdout + result.stderr
        return "".join(Path(path).read_text() for path in files.values() if Path(path).exists())

    return run


def test_the_steps_take_a_change_to_the_registry(app, remote, runner, tmp_path):
    app.run("render")
    commit(app)
    app.edit()
    assert runner("changed", SINCE="HEAD") == f"stacks={json.dumps([APP])}\n"

    (tmp_path / "spare/dotnet/sdk").mkdir(parents=True)
    runner("make room", status=2, GITHUB_ACTIONS="")
    assert (tmp_path / "spare/dotnet/sdk").exists()
    runner("make room", GITHUB_ACTIONS="true")
    assert list((tmp_path / "spare/dotnet").iterdir()) == []

    runner("make image", STACK=APP, ARGS="--locked --no-test")
    digest = app.judge().digest
    assert digest[7:19] in runner("report", STACK=APP)
    remote.log_in(None)
    runner("login", status=2)
    runner("login", JAXSTACK_REGISTRY_PASSWORD=PASSWORD)
    assert runner("make push", STACK=APP, JAXSTACK_SIGNING_KEY="").endswith(
        f"\n{remote.name}:{APP}-rev1@{digest}\n"
    )


def test_the_lock_steps_write_what_is_missing(app, runner):
    app.matrix(TINY.replace("[cpu]", "[cpu, cuda12]"))
    runner("make lock")
    assert "jax-cuda12-plugin" in app.pins("jax1.0.0-cuda12")
    before = (app.root / "stacks.yaml").read_text()
    runner("add latest")
    assert (app.root / "stacks.yaml").read_text() == before
