"""A team's source, Debian packages and checks on top of a stack."""

import json

import pytest

from jaxstack.host import platforms
from jaxstack.source import dockerignore
from support.index import Index
from support.project import TINY, Folder

STACK = "jax1.0.0-cpu-w"
WORKLOAD = "workloads:\n  w:\n    stacks: [jax1.0.0-cpu]\n"


def workload(folder, *lines):
    return folder.matrix(TINY + WORKLOAD + "".join(f"    {line}\n" for line in lines))


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]})


@pytest.mark.integration
def test_copy_leaves_out_secrets_and_what_dockerignore_names(tiny):
    kept = ["src/train.py", "src/Data/é x.txt", "logs/keep.txt", ".dockerignore", "stacks.yaml"]
    left = [
        ".git/config",
        ".env",
        "src/.env.local",
        "src/__pycache__/a.pyc",
        "venv/pyvenv.cfg",
        "src/a/data/x",
        "logs/a",
    ]
    for name in kept + left:
        tiny.write(name, "")
    tiny.write(".dockerignore", "\ufeff# big\r\n**/data\r\n/logs/\r\n!logs/keep.txt\r\n")
    listing = workload(tiny, "copy: {.: /app}").shell(STACK, "pwd; find . -type f -printf '%P\\n'")
    assert sorted(listing.splitlines()) == sorted(["/app", *kept])


@pytest.mark.parametrize(
    ("pattern", "path", "left_out"),
    [
        ("*.md", "a.md", True),
        ("*.md", "docs/a.md", False),
        ("*/temp*", "a/temporary/b", True),
        ("**/*.go", "a.go", True),
        ("a/**/z", "a/b/c/z/file", True),
        ("temp?", "tempab", False),
        ("[a-c].txt", "b.txt", True),
        ("./build/", "build/x", True),
        ("a+b", "aab", False),
    ],
)
def test_patterns_mean_what_they_mean_to_docker(tmp_path, pattern, path, left_out):
    (tmp_path / ".dockerignore").write_text(pattern)
    assert dockerignore.read(tmp_path / ".dockerignore").leaves_out(tmp_path / path) == left_out


@pytest.mark.integration
def test_a_file_copied_over_a_source_of_its_size_is_not_hidden_by_bytecode(tiny, index):
    index.add("lib", "1.0", {"lib.py": "print(1)"})
    tiny.write("patch.py", "print(2)")
    workload(tiny, "packages: [lib]", "copy: {patch.py: /opt/venv/lib/python3.12/site-packages/lib.py}")
    assert tiny.shell(STACK, "cd /; python -c 'import lib'") == "2\n"


@pytest.mark.integration
def test_editing_a_copied_file_changes_one_layer(tiny):
    source = tiny.write("src/train.py", "one")
    before = workload(tiny, "copy: {src: /app/src}").image(STACK)
    source.write_text("two")
    after = tiny.image(STACK)
    assert [old == new for old, new in zip(before.layers, after.layers, strict=True)].count(False) == 1
    assert tiny.shell(STACK, "cat src/train.py") == "two"


def test_a_link_to_a_host_path_or_a_missing_source_is_named(tiny):
    assert (
        "stacks.yaml:8: there is no src"
        in workload(tiny, "copy: {src: /app}").run("build", STACK, status=2).stderr
    )
    (tiny.write("src/a", "").parent / "data").symlink_to("/mnt/data")
    assert "links to /mnt/data" in tiny.run("build", STACK, status=2).stderr


@pytest.mark.integration
def test_debian_packages_are_one_more_layer(tiny):
    image = workload(tiny, "apt: [hello, git]").image(STACK)
    assert set(tiny.image("jax1.0.0-cpu").layers[:-1]) < set(image.layers)
    output = tiny.shell(
        STACK, "hello; dpkg --audit; grep -c '\"hello\"' /opt/jaxstack/manifest.json; stat -c %a /tmp"
    )
    assert output.splitlines() == ["Hello, world!", "1", "1777"]
    assert (
        "locate package no-such-thing"
        in workload(tiny, "apt: [no-such-thing]").run("build", STACK, status=2).stderr
    )


@pytest.mark.integration
def test_checks_run_offline_with_no_stdin_and_a_time_limit(tiny):
    tiny.write("src/ok.py", "")
    tiny.write(
        "good.ipynb",
        notebook(
            "%matplotlib inline\n!touch made\nx = (7\n% 4)",
            "import os, src.ok\nassert x == 3\nos.stat('made')",
        ),
    )
    tiny.write("login.ipynb", notebook("x = 1", "input('token: ')"))
    checks = [
        "python -m src.ok",
        "good.ipynb",
        "login.ipynb",
        "sleep 60",
        "false | cat",
        "test $(wc -l < /proc/net/dev) = 3",
    ]
    workload(tiny, "copy: {src: /app/src}", "check_timeout: 5", f"checks: {json.dumps(checks)}")
    report = tiny.json("test", STACK, status=1)[STACK]
    own = [check for check in report["checks"] if check["name"].startswith("workload")]
    assert [check["status"] for check in own] == ["pass", "pass", "fail", "fail", "fail", "pass"]
    assert "cell 2: EOFError" in own[2]["summary"]
    assert "was stopped after 5 s" in own[3]["summary"]
    tiny.write("good.ipynb", notebook("edited"))
    assert tiny.json("list", STACK)[0]["checks"] is None


@pytest.mark.matrix
def test_a_notebook_runs_under_ipython_where_the_image_has_it(tmp_path, cache):
    index = Index(tmp_path / "index", forward=True)
    index.add_jax()
    folder = Folder(tmp_path / "project", cache, index)
    folder.write(
        "good.ipynb",
        notebook("name = 'a'\n!touch /tmp/{name}\nfound = !ls /tmp\nassert 'a' in found", "%who"),
    )
    folder.write("bad.ipynb", notebook("!false"))
    report = workload(folder, "packages: [ipython]", "checks: [good.ipynb, bad.ipynb]").json(
        "test", STACK, status=1
    )
    index.close()
    assert [check["status"] for check in report[STACK]["checks"][-2:]] == ["pass", "fail"]


@pytest.mark.integration
def test_another_platform_locks_its_own_dependencies(tiny, index):
    index.add("lib", "1.0", requires=["arm-only; platform_machine == 'aarch64'"])
    index.add("arm-only", "1.0", tag="cp312-cp312-manylinux_2_17_aarch64")
    tiny.matrix(TINY, "packages: [lib]\nplatform: linux/arm64").run("lock")
    assert "arm-only" in tiny.pins("jax1.0.0-cpu")


@pytest.mark.matrix
@pytest.mark.skipif(platforms.native().arch != "amd64", reason="arm64 is native here")
def test_an_arm64_image_builds_with_its_checks_unverified(tmp_path, cache):
    folder = Folder(tmp_path, cache)
    folder.write("stacks.yaml", "platform: linux/arm64\ndevices: [cpu]\njax: {0.7.0: {as_of: 2025-08-09}}\n")
    report = folder.json("build")["jax0.7.0-cpu"]["report"]
    assert {check["status"] for check in report["checks"]} == {"unverified"}
    assert folder.json("list")[0]["checks"] == "unverified"
    script = "python -c 'import numpy, platform, sqlite3; print(platform.machine(), numpy.ones(3).sum())'"
    assert folder.shell("jax0.7.0-cpu", script) == "aarch64 3.0\n"
