"""The direct engine's images: their layers, their digests and their exports."""

import json
import os
import random
import subprocess

import pytest

from jaxstack.oci import layout
from jaxstack.wheels import grouping
from support.project import JAXSTACK, TINY

REAL, CPU = "jax0.7.0-cpu", "jax1.0.0-cpu"


def test_the_real_stack_passes_and_its_report_is_reused(shipped):
    result = shipped.run("build", "--json", REAL)
    report = json.loads(result.stdout)[REAL]["report"]
    statuses = {check["name"]: check["status"] for check in report["checks"]}
    assert set(statuses.values()) == {"pass"}
    assert {"backend-init", "sharded-train-step"} <= statuses.keys()
    assert result.stderr == f"{REAL}: up to date (direct engine)\n"
    states = {
        state["name"]: (state["lock"], state["checks"]) for state in shipped.json("list", "jax0.7.0-?pu")
    }
    tpu = "current" if (shipped.root / "images/jax0.7.0-tpu/requirements.txt").exists() else "missing"
    assert states == {REAL: ("current", "pass"), "jax0.7.0-tpu": (tpu, None)}


@pytest.mark.integration
def test_an_image_whose_jax_is_broken_fails(tiny):
    report = tiny.matrix(TINY).json("test", CPU, status=1)[CPU]
    assert report["ok"] is False
    assert tiny.json("list")[0]["checks"] == "fail"


def test_skopeo_and_umoci_read_the_export_and_jax_runs_there(shipped, tmp_path):
    shipped.run("export", REAL, "--oci", tmp_path / "oci")
    inspected = subprocess.check_output(["skopeo", "inspect", f"oci:{tmp_path}/oci:{REAL}"])
    assert json.loads(inspected)["Digest"] == shipped.json("list", REAL)[0]["digest"]
    subprocess.run(
        ["umoci", "raw", "unpack", "--image", f"{tmp_path}/oci:{REAL}", tmp_path / "root"], check=True
    )
    script = """python -c 'import jax.numpy as n; print(n.arange(4).sum())'
        pip check; pip uninstall -qy chex; pip show -q chex || echo gone"""
    sandbox = [
        "bwrap",
        "--bind",
        tmp_path / "root",
        "/",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "--unshare-net",
        "--clearenv",
    ]
    output = subprocess.check_output([*sandbox, "/bin/bash", "-elc", script], text=True)
    assert output.splitlines() == ["6", "No broken requirements found.", "gone"]


@pytest.mark.integration
def test_the_tar_export_is_a_docker_archive(tiny, tmp_path):
    image = tiny.matrix(TINY).image(CPU)
    for _ in ("new", "replacing"):
        tiny.run("export", CPU, "--tar", tmp_path / "image.tar")
    config = subprocess.check_output(
        ["skopeo", "inspect", "--config", "--raw", f"docker-archive:{tmp_path}/image.tar"]
    )
    assert config == image.config


@pytest.mark.integration
def test_an_export_leaves_other_files_alone(tiny):
    tiny.write("out/notes.txt", "mine")
    assert "other than an OCI layout" in tiny.matrix(TINY).run("export", CPU, "--oci", "out", status=2).stderr
    assert [path.name for path in (tiny.root / "out").iterdir()] == ["notes.txt"]


@pytest.mark.integration
@pytest.mark.parametrize("option", ["--tar", "--sif", "--sqsh"])
def test_an_export_does_not_replace_a_file_of_the_users(tiny, option):
    notes = tiny.write("notes", "mine")
    assert "did not write it" in tiny.matrix(TINY).run("export", CPU, option, notes, status=2).stderr
    assert notes.read_text() == "mine"


@pytest.mark.integration
def test_a_layout_keeps_its_other_tags(tiny, tmp_path):
    image = tiny.matrix(TINY).image(CPU)
    for tag in ("a", "b", "a"):
        layout.export(image, tmp_path / "oci", tag)
    entries = json.loads((tmp_path / "oci/index.json").read_bytes())["manifests"]
    assert [entry["annotations"][layout.REF_NAME] for entry in entries] == ["b", "a"]


def test_the_digest_is_the_same_from_another_cache_folder_umask_and_core_count(shipped, tmp_path, cache):
    other = type(shipped)(tmp_path / "ailleurs é", cache)
    other.write("stacks.yaml", (shipped.root / "stacks.yaml").read_text())
    other.write(
        f"images/{REAL}/requirements.txt", (shipped.root / f"images/{REAL}/requirements.txt").read_text()
    )
    other = other.with_own_cache(tmp_path / "cache", REAL)
    (other.cache / "downloads").symlink_to(cache / "downloads")
    one_core = [
        "taskset",
        "-c",
        str(min(os.sched_getaffinity(0))),
        JAXSTACK,
        "build",
        "--no-test",
        "--locked",
        REAL,
    ]
    log = subprocess.run(
        one_core,
        cwd=other.root,
        env=other.env | {"TZ": "Asia/Tokyo"},
        umask=0o077,
        capture_output=True,
        text=True,
    )
    assert f"from {len(shipped.pins(REAL))} wheels" in log.stderr
    assert shipped.json("list", REAL)[0]["digest"] in log.stdout


@pytest.mark.integration
def test_devices_and_workloads_share_layers_and_one_pin_changes_one(tiny, index, tmp_path):
    names = [f"lib{number}" for number in range(20)]
    for name in names:
        index.add(name, "1.0", {f"{name}.py": f"# {tmp_path}"})
    index.add("big", "1.0", {"big.bin": random.randbytes(2 << 20)})
    index.add("tool", "1.0")
    text = TINY.replace("[cpu]", "[cpu, cuda12]") + "workloads: {w: {stacks: ['*'], packages: [tool]}}\n"
    tiny.matrix(text, f"packages: {['big', *names]}")
    cpu = tiny.image(CPU)
    assert cpu.layers[2].comment == "big==1.0"
    cuda, workload = tiny.image("jax1.0.0-cuda12"), tiny.image(f"{CPU}-w")
    assert set(cpu.layers[:-1]) < set(cuda.layers)
    assert workload.layers[: len(cpu.layers) - 1] == cpu.layers[:-1]

    index.add("lib7", "2.0")
    tiny.shell(CPU, "true")
    tiny.matrix(text, f"packages: {['big', 'lib7>1', *names]}")
    changed = set(tiny.image(CPU).layers[:-1]) - set(cpu.layers)
    assert ["lib7==2.0" in layer.comment for layer in changed] == [True]
    assert "unpacking 2 of" in tiny.run("run", CPU, "true").stderr


@pytest.mark.parametrize("base_layers", [2, 8, 40])
def test_any_number_of_wheels_fits_the_layer_limit(base_layers):
    rng = random.Random(base_layers)
    tiers = [{f"t{tier}-{n}": int(rng.lognormvariate(13, 3)) for n in range(700)} for tier in range(3)]
    groups = [names for tier in tiers for names in grouping.split(tier, base_layers)]
    assert base_layers + len(groups) + 3 <= 64
    assert sorted(name for names in groups for name in names) == sorted(
        name for tier in tiers for name in tier
    )
    assert all(groups)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("theirs", "status"), [({"shared/x": "same"}, 0), ({"shared/x": "other"}, 1), ({"shared/x/y": "same"}, 1)]
)
def test_wheels_may_share_a_path_only_with_the_same_content(tiny, index, theirs, status):
    index.add("one", "1.0", {"shared/x": "same"})
    index.add("two", "1.0", theirs)
    result = tiny.matrix(TINY, "packages: [one, two]").run("build", "--no-test", status=status)
    assert ("one and two write different content to /opt/venv" in result.stderr) == bool(status)


@pytest.mark.integration
def test_run_passes_streams_and_status_but_not_the_hosts_environment(tiny):
    script = 'cat; echo "$SECRET|$GIVEN"; touch /opt/new /mnt/out/made; exit 7'
    options = ["-e", "GIVEN=a b", "-v", f"{tiny.root}:/mnt/out", CPU, "--", "bash", "-c", script]
    result = tiny.matrix(TINY).run("run", *options, status=7, input="in\n", env={"SECRET": "x"})
    assert result.stdout == "in\n|a b\n"
    assert (tiny.root / "made").exists()
    assert tiny.shell(CPU, "test ! -e /opt/new; tail -n +3 /proc/net/dev | wc -l", "--no-network") == "1\n"
