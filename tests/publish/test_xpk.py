"""The command that `jaxstack xpk` writes, and what the image's jax-job makes of it."""

import json
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from publish import pods
from publish.places import APP, loopback_only
from publish.pods import PLACE

from jaxstack import matrix
from jaxstack.api import jobs
from jaxstack.api.project import Project
from jaxstack.cache import Cache
from jaxstack.errors import InputError
from jaxstack.host import progress, shipped
from jaxstack.publish import xpk as command
from support.project import TINY

JAX_JOB = [sys.executable, "-IS", str(shipped.TEMPLATES / "rootfs/usr/local/bin/jax-job")]
CPU = (*PLACE, "--device-type", "n2-standard-4-2")
ANY = command.Contents()
AWKWARD = "printf '%s|' \"a  b\" 'c\"d' \\\n  'é\\n' '$(JAX_COORDINATOR_ADDRESS) $$ {x}: %41' # )\n\texit 3"
PRINTED = 'a  b|c"d|é\\n|$(JAX_COORDINATOR_ADDRESS) $$ {x}: %41|'


@pytest.fixture(scope="module")
def stacks():
    return matrix.load(shipped.ROOT / "stacks.yaml").stacks


def test_the_command_names_the_rev_of_todays_inputs_by_digest(app, remote):
    arguments = ("--", *CPU, "--command", "python train.py")
    app.edit(remote.path)
    first = app.build().digest
    assert "jaxstack push" in app.run("xpk", APP, *arguments, status=1).stderr
    app.run("push", APP)
    app.edit()
    assert "--rev (the newest is 1)" in app.run("xpk", APP, *arguments, status=1).stderr
    second = app.build().digest
    app.run("push", APP)

    del app.env["JAXSTACK_REGISTRY"]  # the last push's is remembered
    assert shlex.split(app.run("xpk", APP, *arguments).stdout) == [
        *("xpk", "workload", "create", "--docker-image", f"{remote.name}@{second}", *CPU, "--command"),
        "JOBSET_NAME=demo exec jax-job 'jax-doctor --quick --require-device' 'python train.py'",
    ]
    assert first in app.run("xpk", APP, "--rev", "1", *arguments).stdout
    assert "no jax1.0.0-cpu-app-rev3" in app.run("xpk", APP, "--rev", "3", *arguments, status=1).stderr
    app.edit(remote.path)
    line = app.run("xpk", APP, "--no-preflight", *arguments, "--script-dir", ".").stdout
    assert f"--base-docker-image {remote.name}@{first}" in line
    assert "jax-doctor" not in line

    assert "pipx install" in app.run("xpk", APP, "--run", *arguments, env={"PATH": ""}, status=2).stderr
    app.write("bin/xpk", '#!/bin/sh\necho "$4" > image; exit 9\n').chmod(0o755)
    app.run("xpk", APP, "--run", *arguments, env={"PATH": str(app.root / "bin")}, status=9)
    assert (app.root / "image").read_text() == f"{remote.name}@{first}\n"


@pytest.mark.parametrize(
    ("stack", "arguments", "message"),
    [
        ("cuda12", ["--tpu-type", "v5p-16"], "is a TPU type"),
        ("cuda12", ["--tpu=v6e-2x4"], "is a TPU type"),
        ("cpu", ["--device-type", "tpu7x-8"], "is a TPU type"),
        ("tpu", ["--device-type=h100-80gb-8"], "is a GPU type"),
        ("tpu", ["--tpu-type", "n2-standard-32-1"], "is a CPU type"),
        ("cuda12", ["--device-type", "gb200-4"], "platform: linux/arm64"),
        ("tpu", [], "--tpu-type --device-type is required"),
        ("tpu", ["--tpu-type", "v4-8", "--docker-image", "other"], "Leave out --docker-image"),
        ("tpu", ["--tpu-type", "v4-8", "--use-pathways"], "needs pathwaysutils"),
        ("cuda12", ["--device-type", "l4-1", "--use-pathways"], "Pathways runs on TPUs"),
        ("tpu", ["--tpu-type", "v4-8", "--use-pathways", "--debug-dump-gcs=gs://a"], "under Pathways"),
    ],
)
def test_arguments_that_do_not_fit_the_stack_are_refused(stacks, stack, arguments, message):
    with pytest.raises(InputError, match=message):
        command.make_workload(stacks[f"jax0.7.0-{stack}"], [*PLACE, "--command", "true", *arguments], ANY)


def test_an_unknown_type_passes_with_a_warning(stacks):
    with progress.reporting(reporter := mock.Mock()):
        planned = command.make_workload(
            stacks["jax0.7.0-tpu"], [*PLACE, "--command=true", "--device-type=new-8"], ANY
        )
    assert "cannot match" in reporter.say.call_args.args[0]
    assert "new-8" in planned.line("image")


@pytest.mark.parametrize(
    ("own", "server"),
    [
        ([], "pathways/server:jax-0.7.0"),
        pytest.param(["--server-image=registry.test/mine"], "registry.test/mine", marks=pytest.mark.matrix),
    ],
)
def test_xpk_makes_a_pathways_job_whose_servers_match_the_stacks_jax(stacks, xpk, tmp_path, own, server):
    arguments = [*PLACE, "--command", "true", "--device-type", "v5p-16", "--use-pathways", *own]
    contents = command.Contents(has_pathwaysutils=lambda: True)
    line = command.make_workload(stacks["jax0.7.0-cpu"], arguments, contents).line("registry.test/a@sha256:0")
    assert line[-1].endswith("'jax-doctor --quick' true")
    images = set(re.findall(r'"image": "(.*?)"', json.dumps(pods.dry_run(xpk, shlex.join(line), tmp_path))))
    assert {image.removeprefix("us-docker.pkg.dev/cloud-tpu-v2-images/") for image in images} == {
        "registry.test/a@sha256:0",
        "pathways/proxy_server:jax-0.7.0",
        server,
    }


def test_a_chip_is_refused_unless_the_stacks_own_jax_knows_it(cache):
    project = Project(matrix.load(shipped.ROOT / "stacks.yaml"), Cache(cache))

    def plan(stack, device):
        return jobs.plan(project, project.stack(stack), [*PLACE, "--command=true", f"--tpu-type={device}"])

    with pytest.raises(InputError, match=r"does not know tpu7x TPUs.*v5p, v6e"):
        plan("jax0.6.2-tpu", "tpu7x-8")
    assert "v6e-8" in plan("jax0.6.2-tpu", "v6e-8").arguments
    assert "tpu7-8" in plan("jax0.12.1-tpu", "tpu7-8").arguments


def test_pathwaysutils_may_come_with_another_package_before_the_first_lock(tiny, index):
    index.add("pathwaysutils", "1.0")
    index.add("trainer", "1.0", requires=["pathwaysutils"])
    arguments = [*PLACE, "--command=true", "--tpu-type=v5p-8", "--use-pathways"]
    project = tiny.matrix(TINY, "packages: [trainer]").open()
    with mock.patch.dict(os.environ, tiny.env, clear=True):
        assert jobs.plan(project, project.stack("*"), arguments).action == "create-pathways"
        project = tiny.matrix(TINY).open()
        with pytest.raises(InputError, match="needs pathwaysutils"):
            jobs.plan(project, project.stack("*"), arguments)


@pytest.mark.integration
def test_dumps_need_gcloud_in_the_image(tiny):
    def plan(*settings):
        project = tiny.matrix(TINY, *settings).open()
        return jobs.plan(project, project.stack("*"), [*CPU, "--command=true", "--debug-dump-gcs=gs://a"])

    assert "gs://a" in plan("tools: [google-cloud-sdk]").arguments
    with pytest.raises(InputError, match="google-cloud-sdk"):
        plan()
    tiny.matrix(TINY, "run: [install /bin/true /usr/local/bin/gcloud]").image("jax1.0.0-cpu")
    assert "gs://a" in plan("run: [install /bin/true /usr/local/bin/gcloud]").arguments


def test_every_type_that_xpk_knows_has_its_kind(xpk):
    script = (
        "import json; from xpk.core.system_characteristics import UserFacingNameToSystemCharacteristics as x;"
        "print(json.dumps({k: [v.accelerator_type.name, v.docker_platform.value] for k, v in x.items()}))"
    )
    with loopback_only():
        types = json.loads(subprocess.check_output([xpk / "python", "-c", script]))
    assert len(types) > 100
    for name, (kind, platform) in types.items():
        assert (command.kind_of(name), command.arch_of(name)) == (kind.lower(), platform.partition("/")[2])


@pytest.mark.parametrize(
    ("stack", "device"),
    [
        ("cuda12", "--device-type=h100-80gb-8"),
        pytest.param("cuda12", "--device-type=l4-1", marks=pytest.mark.matrix),
        pytest.param("cuda12", "--device-type=b200-8", marks=pytest.mark.matrix),
        pytest.param("tpu", "--tpu-type=v5p-16", marks=pytest.mark.matrix),
    ],
)
def test_any_quoting_passes_through_xpk_and_kubernetes(stacks, xpk, tmp_path, stack, device):
    planned = command.make_workload(
        stacks[f"jax0.7.0-{stack}"], [*PLACE, device, "--command", AWKWARD], ANY, preflight=False
    )
    _, line, env = pods.pod(pods.dry_run(xpk, shlex.join(planned.line("registry.test/a@sha256:0")), tmp_path))
    # The wrapper's pause is cut short, and the file that it writes for GPU sidecars is left unwritten.
    for name, script in {
        "jax-job": f'exec {shlex.join(JAX_JOB)} "$@"',
        "sleep": "exec /bin/sleep 0.1",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    sandbox = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--unshare-net"]
    env["PATH"] = f"{tmp_path}:{os.defpath}"
    result = subprocess.run([*sandbox, *line], env=env, capture_output=True, text=True)
    assert PRINTED in result.stdout
    assert result.returncode == 3


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.text(st.sampled_from("\"'\\$%()#\n\r\t {}`!41é") | st.characters(codec="utf-8", min_codepoint=1)))
def test_any_text_reaches_bash_unchanged(text):
    job = command.job("demo", [f"printf %s {shlex.quote(text)}"])
    assert job.isascii()
    assert job.isprintable()
    assert not set(job) & set('"\\$')
    assert subprocess.check_output([*JAX_JOB, *shlex.split(job)[3:]]) == text.encode()


def test_a_failed_preflight_keeps_the_command_from_starting():
    result = subprocess.run([*JAX_JOB, "exit 4", "echo started"], capture_output=True)
    assert (result.returncode, result.stdout) == (4, b"")


def test_sigterm_reaches_a_program_inside_a_pipeline_which_gets_time_to_save(tmp_path):
    trainer = "trap 'sleep 0.5; touch saved; exit' TERM; echo ready; sleep 600 & wait"
    script = f"cd {shlex.quote(str(tmp_path))}; bash -c {shlex.quote(trainer)} | cat"
    with subprocess.Popen([*JAX_JOB, script, "echo next"], stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"ready\n"
        job.terminate()
        assert job.wait() == 128 + signal.SIGTERM
        assert (tmp_path / "saved").exists()
        assert job.stdout.read() == b""


@pytest.mark.integration
def test_it_ends_after_sigterm_where_process_1_collects_no_zombies():
    first = """
import subprocess, sys
job = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE)
job.stdout.readline()
job.terminate()
print(job.wait(60))
"""
    sandbox = ["bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--as-pid-1", sys.executable, "-c", first]
    script = "(trap 'sleep 0.3; exit' TERM; echo ready; sleep 600 & wait) & wait"
    assert subprocess.check_output([*sandbox, *JAX_JOB, script]) == b"143\n"


@pytest.mark.integration
@pytest.mark.parametrize(
    ("script", "folder"),
    [("gib/scripts/set_nccl_env.sh", "gib/lib64"), ("nvidia/lib64/nccl-env-profile.sh", "nvidia/lib64")],
)
def test_gkes_nccl_settings_apply_but_the_users_own_win(tiny, script, folder):
    source = tiny.write(
        "profile.sh",
        "echo noise; export NCCL_A=$NCCL_LIB_DIR NCCL_B=gke LD_LIBRARY_PATH=/gke:$LD_LIBRARY_PATH",
    )
    options = ["-v", f"{source}:/usr/local/{script}", "-e", "NCCL_B=mine", "-e", "LD_LIBRARY_PATH=/mine"]
    shown = tiny.matrix(TINY).shell(
        "jax1.0.0-cpu", "jax-job 'echo $NCCL_A $NCCL_B $LD_LIBRARY_PATH'", *options
    )
    assert shown == f"/usr/local/{folder} mine /mine:/gke:/usr/local/{folder}\n"


@pytest.mark.parametrize(
    ("variables", "peers"),
    [
        ("JAX_PROCESS_COUNT=8 PROCESSES_IN_JOB=4 JOB_INDEX=1 JOB_COMPLETION_INDEX=2", ["first:6002", 8, 6]),
        ("NNODES=4 NODE_RANK=3 JAX_COORDINATOR_PORT=7", ["first:7", 4, 3]),
        ("TPU_WORKER_ID=1", []),
    ],
)
def test_jax_xpk_reads_each_kind_of_jobs_variables(variables, peers):
    env = dict(each.split("=") for each in variables.split()) | {"JAX_COORDINATOR_ADDRESS": "first"}
    with mock.patch.dict(sys.modules, jax=(jax := mock.Mock())), mock.patch.dict(os.environ, env, clear=True):
        runpy.run_path(shipped.TEMPLATES / "rootfs/opt/jaxstack/python/jax_xpk.py")["initialize"]()
    assert list(jax.distributed.initialize.call_args.kwargs.values())[:3] == peers
