"""`run` steps, `user` and `entrypoint`: under both engines, and for a user with no privileges."""

import json
import shutil
import sys
import tarfile
import uuid

import pytest

from jaxstack.host import process
from support.host import as_ordinary_user
from support.project import CHECKOUT, TINY, Folder

pytestmark = pytest.mark.integration

CPU, STACK = "jax1.0.0-cpu", "jax1.0.0-cpu-w"
STEPS = [
    """useradd -m trainer; echo "$MODE $PWD" > /tmp/kept
    mkdir -p old/deep real; touch old/deep/a real/a 'a b'
    echo 'print(1)' > m.py; python -m compileall -q m.py
    install -o trainer -g 7 -m 2750 -d data.new; mv data.new data; ln -s nowhere link; chown -h trainer link
    rm /usr/bin/curl; rm -r /usr/share/git-core; sed -i s/one/two/ train.py""",
    """rm -r old; ln -s real old; ln 'a b' hard; sed -i s/1/2/ m.py; cp /tmp/kept .
    echo >> ~trainer/.bashrc; touch data/new /usr/bin/chage; chown :trainer data/new; chmod 0 real/a""",
]
LISTING = r"""cd /; tops="app home tmp usr/bin usr/share/git-core etc/shadow opt/jaxstack"
    find $tops ! -name '*.pyc' -printf '%p %y %l\n' 2>&1 || true; cat app/kept app/train.py etc/passwd"""
USER = "user: trainer, entrypoint: [python, -m, m]"


def workload(folder, steps, more=""):
    folder.write("src/train.py", "one\n")
    settings = f"stacks: '*', copy: {{src: /app}}, env: {{MODE: fast}}, run: {json.dumps(steps)}, {more}"
    folder.write("stacks.yaml", f"apt: [git, curl, procps]\n{TINY}workloads: {{w: {{{settings}}}}}")
    return folder


def owners(folder, image):
    """The owner, group and mode that the steps' layers give to each path that remains."""
    found = {}
    for layer in image.layers[-len(STEPS) - 1 :]:
        with layer.open_tar() as content, tarfile.open(fileobj=content, mode="r|") as archive:
            found |= {each.name: (each.uid, each.gid, each.mode & 0o7777) for each in archive}
    wanted = ("home/trainer", "app/data", "app/link", "app/real/a", "usr/bin/chage", "etc/shadow")
    return {path: value for path, value in found.items() if path.startswith(wanted) and path[-1] != "-"}


OWNERS = {
    "app/data": (1000, 7, 0o2750),
    "app/data/new": (0, 1000, 0o644),
    "app/link": (1000, 0, 0o777),
    "app/real/a": (0, 0, 0),
    "etc/shadow": (0, 42, 0o640),
    "home/trainer": (1000, 1000, 0o700),
    "home/trainer/.bashrc": (1000, 1000, 0o644),
    "usr/bin/chage": (0, 42, 0o2755),
}


def test_both_engines_give_the_same_files_user_and_entrypoint(tiny, docker):
    workload(tiny, STEPS, USER).env |= docker.env
    seen = {}
    for engine in ("direct", "docker"):
        image = tiny.image(STACK, f"--engine={engine}")
        assert owners(tiny, image).items() >= OWNERS.items()
        settings = [image.settings.get(name) or None for name in ("User", "Entrypoint", "Cmd", "WorkingDir")]
        assert settings == ["trainer", ["python", "-m", "m"], None, "/app"]
        seen[engine] = sorted(tiny.shell(STACK, LISTING, "--user=root").splitlines())
    assert seen["direct"] == seen["docker"]
    assert {"fast /app", "two", "app/old l real", "tmp/kept f "} <= set(seen["direct"])
    assert "usr/bin/curl f " not in seen["direct"]


def test_jobs_and_checks_run_as_the_user_and_the_entrypoint_is_the_default(tiny):
    workload(tiny, STEPS, f"{USER}, checks: ['test $(id -un) = trainer', n.ipynb]")
    tiny.write("n.ipynb", '{"cells": []}')
    tiny.image(STACK, "--engine=direct")
    assert tiny.run("run", STACK).stdout == "2\n"
    script = "jax-job 'touch ~/mine; ! touch /etc/x; id -un; echo ~'"
    assert tiny.shell(STACK, script) == "trainer\n/home/trainer\n"
    assert [check["status"] for check in tiny.json("test", STACK, status=1)[STACK]["checks"][-2:]] == [
        "pass"
    ] * 2


def test_only_a_changed_step_and_those_after_it_run_again(tiny):
    steps = [f"echo {word} {uuid.uuid4()} | tee {word}" for word in ("first", "second", "third")]
    assert "  | first" in workload(tiny, steps[:2]).run("build", "--no-test", STACK).stderr
    log = workload(tiny, [steps[0], steps[2]]).run("build", "--no-test", STACK).stderr
    assert ("  | first" in log, "  | third" in log) == (False, True)


def test_a_failed_step_and_a_missing_user_are_named(tiny):
    failed = workload(tiny, ["echo why; false | cat"]).run("build", STACK, status=1)
    assert "`run: echo why; false | cat` exited with status 1\nwhy" in failed.stderr
    assert "useradd -m nosuch" in workload(tiny, [], "user: nosuch").run("build", STACK, status=1).stderr


def test_a_copy_through_a_link_of_the_image_keeps_the_link(tiny):
    tiny.write("a", "a\n")
    copies = {"a": "/var/run/x/a", "./a": "/opt/venv/lib64/a", "././a": "/jax-stable-stack/a"}
    tiny.matrix(TINY, f"workloads: {{w: {{stacks: '*', workdir: /work, copy: {json.dumps(copies)}}}}}")
    script = "cat /run/x/a /opt/venv/lib/a /jax-ai-image/a; readlink /var/run /opt/venv/lib64; pwd"
    assert tiny.shell(STACK, script).split() == ["a", "a", "a", "/run", "lib", "/work"]


def test_a_user_with_no_privileges_or_bubblewrap_gets_the_same_owners(tiny, tmp_path):
    folder = tiny.matrix(TINY).with_own_cache(tmp_path / "cache", CPU)
    # Under this path, the layers' names overflow a mount option.
    (far := tmp_path / ("x" * 250) / ("y" * 250)).mkdir(parents=True)
    (folder.cache / "unpacked").symlink_to(far)
    workload(folder, [*STEPS[:1], f"{STEPS[1]}; setpriv --reuid=1000 true"], USER)
    result = as_ordinary_user(folder, "run", STACK, "--", "id", "-un", hidden=["bwrap"])
    assert result.stdout == "trainer\n"
    assert "cannot switch user" in result.stderr
    assert owners(folder, folder.open().built(STACK).image).items() >= OWNERS.items()


def test_where_the_kernel_forbids_namespaces_the_message_names_the_setting():
    # The limit is per namespace, so this changes nothing outside the test.
    forbid = [
        "unshare",
        "--map-root-user",
        "sh",
        "-c",
        'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"',
        "sh",
    ]
    script = "from jaxstack.runtime import namespaces; print(namespaces.obstacle())"
    assert "`sysctl -w user.max_user_namespaces=15000`" in process.run(
        [*forbid, sys.executable, "-c", script]
    )


@pytest.mark.matrix
def test_a_login_node_makes_its_own_base_and_installs_debian_packages(tiny, tmp_path):
    tiny.env["JAXSTACK_CACHE"] = str(tmp_path / "cache")
    workload(tiny, ["apt-get update && apt-get install -y --no-install-recommends cron"], "apt: [hello]")
    script = "hello; dpkg --audit; git --version > /dev/null"
    hidden = ["bwrap", "mmdebstrap", "newuidmap"]
    assert (
        as_ordinary_user(tiny, "run", STACK, "--", "sh", "-ec", script, hidden=hidden).stdout
        == "Hello, world!\n"
    )
    tiny.cache = tmp_path / "cache"
    project, found = tiny.open(), {}
    for layer in project.built(STACK).image.layers:
        with layer.open_tar() as content, tarfile.open(fileobj=content, mode="r|") as archive:
            found |= {each.name: (each.gid > 0, each.mode) for each in archive}
    assert found["usr/bin/chage"] == found["usr/bin/crontab"] == (True, 0o2755)


@pytest.mark.matrix
def test_the_transformer_engine_example_compiles_and_imports_with_no_gpu(tiny, tmp_path):
    stack = "jax0.8.3-cuda12-te"
    tiny.matrix(TINY).with_own_cache(tmp_path / "cache", CPU)  # its 14 GB go with the test's folder
    folder = Folder(
        shutil.copytree(CHECKOUT / "examples/transformer-engine", tmp_path / "te"), tmp_path / "cache"
    )
    checks = folder.json("build", "--locked", stack)[stack]["report"]["checks"]
    assert (checks[-1]["name"], checks[-1]["status"]) == ("workload-1", "pass")


def test_a_copy_leaves_a_user_its_home_and_a_steps_login_stays_out_of_the_history(tiny):
    tiny.write("train.py", "")
    step = "useradd -m trainer # https://ci:MADE-UP@host"
    settings = f"copy: {{train.py: /home/trainer/}}, run: ['{step}'], user: trainer"
    image = tiny.matrix(TINY, f"workloads: {{w: {{stacks: '*', {settings}}}}}").image("jax1.0.0-cpu-w")
    assert tiny.shell("jax1.0.0-cpu-w", "mkdir ~/.cache; stat -c %U ~ ~/train.py") == "trainer\nroot\n"
    assert b"MADE-UP" not in image.config
