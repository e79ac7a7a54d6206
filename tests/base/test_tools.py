"""`tools`: programs from conda-forge."""

import json

import pytest

from support.project import TINY

pytestmark = pytest.mark.integration

CPU = "jax1.0.0-cpu"
FOUND = "command -v python python3 openssl tput git"


def test_a_tool_is_locked_by_hash_and_hides_nothing(tiny):
    before = tiny.matrix(TINY).shell(CPU, FOUND)
    tiny.matrix(TINY, "tools: [jq, openssl >=3]\nworkloads: {w: {stacks: '*'}}")
    assert "is stale" in tiny.run("build", "--locked", CPU, status=1).stderr
    assert "/usr/bin/openssl comes first on PATH" in tiny.run("build", "--no-test").stderr
    assert tiny.shell(CPU, f"{FOUND}; bash -lc 'jq -n 1+1'; ! command -v onig-config") == f"{before}2\n"
    lock = tiny.root / "images" / CPU / "tools.txt"
    assert lock.read_text() == (tiny.root / f"images/{CPU}-w/tools.txt").read_text()
    listed = json.loads(tiny.shell(CPU, "cat /opt/jaxstack/manifest.json"))["tools"]
    assert [each["sha256"] for each in listed] == [
        line.split()[2] for line in lock.read_text().splitlines()[1:]
    ]
    assert tiny.shell(CPU, f"! grep -rlF {tiny.cache} /opt/tools") == ""

    whole = lock.read_text()
    lock.write_bytes(whole.replace("\n", "\r\n").encode("utf-8-sig"))
    tiny.run("lock", "--check")
    lock.write_text(whole.rstrip().rpartition("\n")[0])
    tiny.run("lock", "--check", status=1)
    (jq,) = (each["sha256"] for each in listed if each["name"] == "jq")
    lock.write_text(whole.replace(jq, "0" * 64))
    assert "could not fetch" in tiny.run("build", "--locked", CPU, status=1).stderr


def test_a_tool_that_does_not_exist_or_has_no_program_is_named(tiny):
    error = tiny.matrix(TINY, "tools: [jq <0.1]").run("lock", status=1).stderr
    assert "stacks.yaml:5: conda-forge gave no jq <0.1" in error
    assert (
        "libzlib, which has no program" in tiny.matrix(TINY, "tools: [libzlib]").run("build", status=2).stderr
    )


@pytest.mark.matrix
def test_gcloud_and_gcsfuse_start(tiny):
    before = tiny.matrix(TINY).shell(CPU, FOUND)
    tiny.matrix(TINY, "tools: [google-cloud-sdk, gcsfuse]").image(CPU)
    shown = tiny.shell(
        CPU, f"{FOUND}; gcloud version; gcloud storage cp --help | cat; gcsfuse --version", "--no-network"
    )
    assert shown.startswith(f"{before}Google Cloud SDK ")
    assert "gcsfuse version" in shown
