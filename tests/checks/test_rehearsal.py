"""`jaxstack rehearse`, with the real jax."""

import random
import shutil
import subprocess

import pytest

from jaxstack.publish import xpk
from support.project import CHECKOUT, SYSTEM, TINY, Folder

STACK = "jax0.7.0-cpu"
UNKNOWN_JAX = "cd /tmp; mkdir -p jax/_src; touch jax/__init__.py jax/_src/pjit.py"


@pytest.fixture
def train(shipped):
    return lambda variation, *options: shipped.rehearse(
        STACK, "python", "train.py", variation, options=options
    )


@pytest.mark.parametrize("variation", ["plain", "ahead", "tpu"])
def test_the_job_is_stopped_after_its_update_and_not_after_its_batches(train, variation):
    result = train(variation)
    assert result["summary"] == "`update` ran 3 times on 8 simulated devices in 1 process"
    assert (result["status"], result["reached"]) == ("pass", "step")
    assert "begins step 3" in result["said"]
    assert "begins step 4" not in result["said"]


@pytest.mark.parametrize("variation", ["distributed", "xpk"])
def test_processes_find_each_other(train, variation):
    result = train(variation, "--processes=2", "--devices=4", "--steps=2")
    assert result["summary"] == "`update` ran 2 times on 4 simulated devices in 2 processes"


def test_a_step_with_no_gradient_counts_and_jaxs_own_functions_do_not(shipped):
    program = """import jax, jax.numpy as jnp
for seed in range(9): jax.random.normal(jax.random.key(seed)) + jax.lax.neg(jnp.ones(3)).sum()
advance, x = jax.jit(lambda x: x + 1), 0
for _ in range(3): x = advance(x)
raise SystemExit(7)"""
    result = shipped.rehearse(STACK, "env", "PYTHONPATH=.", "python", "-Ic", program)
    assert (result["status"], result["steps"]) == ("pass", {"<lambda>": 3})


LOOP = """import itertools, threading, time, jax, jax.numpy as jnp
def loss(w): return (w * w).sum()
def descend(w): return w - jax.grad(loss)(w)
def wrap(inner):
    def wrapper(w): return inner(w)
    return jax.jit(wrapper)
w = jnp.ones(8)
"""


@pytest.mark.parametrize(
    ("program", "status"),
    [
        ("step = jax.pmap(descend)\nwhile True: w = step(w)", "pass"),
        ("def body(w, _): return descend(w), 0\nwhile True: w = jax.lax.scan(body, w, length=2)[0]", "pass"),
        ("step, rare = jax.jit(descend), jax.jit(lambda: 1)\nwhile True: w = step(w)", "pass"),
        (
            "one, apply = jax.jit(descend), jax.jit(lambda w: w.nope)\napply([one(w) for _ in range(9)][0])",
            "fail",
        ),
        ("for inner in (jnp.sin, lambda w: w * w + 1, descend): wrap(inner)(w)\nw.nope", "fail"),
        ("import traceback\ntry: w.nope\nexcept Exception: traceback.print_exc()", "fail"),
        ("threading.Thread(target=lambda: w.nope).start(); time.sleep(99)", "fail"),
    ],
    ids=["pmap", "scan", "never run", "microbatches", "one wrapper", "caught", "dead thread"],
)
def test_loops_as_people_write_them(shipped, program, status):
    options = ["--timeout=8"] if "Thread" in program else []
    assert shipped.rehearse(STACK, "python", "-c", LOOP + program, options=options)["status"] == status


def test_a_crash_of_one_process_is_not_waited_out(shipped):
    program = "import jax, time; jax.distributed.initialize(); {0: time.sleep}[jax.process_index()](999)"
    result = shipped.rehearse(STACK, "python", "-c", program, options=["--processes=2", "--timeout=100"])
    assert result["summary"].startswith("process 1 exited with status 1")
    assert "KeyError: 1" in result["summary"]


def test_a_loaders_thread_in_an_installed_project_is_not_taken_for_the_step(shipped, tmp_path):
    (tmp_path / "data.py").write_text("import jax\ndef load(): [*map(jax.jit(lambda x: x + 1), range(9))]")
    (tmp_path / "__main__.py").write_text(
        "import threading, jax, project.data\n"
        "(loader := threading.Thread(target=project.data.load)).start(); loader.join()\n"
        "jax.jit(jax.grad(lambda x: x))('no number')"
    )
    installed = f"--volume={tmp_path}:/opt/venv/lib/python3.12/site-packages/project:ro"
    result = shipped.rehearse(STACK, "python", "-m", "project", options=[installed])
    assert (result["status"], result["steps"]) == ("fail", {"<lambda>": 3})
    assert result["frames"][0].startswith("/opt/venv/lib/python3.12/site-packages/project/__main__.py:3")


def test_a_crash_fails_with_the_jobs_frames_and_the_doctors_explanation(train):
    result = train("removed")
    assert (result["status"], result["reached"]) == ("fail", "compile")
    assert [frame.split()[2] for frame in result["frames"]] == ["<module>:", "update:"]
    assert "has no attribute 'tree_multimap'" in result["summary"]
    assert "jax-doctor: the code uses an API" in result["summary"]


@pytest.mark.parametrize(
    ("script", "status", "reached", "said"),
    [
        ("true", "pass", "config", "ran no compiled function"),
        ("python train.py shapes | cat", "fail", "compile", "though its command exited with status 0"),
        ("python train.py read=configs/tiny.yaml", "fail", "config", "configs/tiny.yaml"),
        ("python train.py read=/app/tiny.yaml", "fail", "config", "/app/tiny.yaml"),
        ("python /elsewhere/train.py", "fail", "imports", "can't open file"),
        ("python -c 'import absent'", "fail", "imports", "No module named 'absent'"),
        ("cd /tmp; touch tokenize.py; python -c 'import jax'", "fail", "imports", "tokenize"),
        (f"{UNKNOWN_JAX}; python -c 'import jax._src.pjit'", "unverified", "config", "cannot watch"),
        ("kill -SEGV $$", "fail", "imports", "died of SIGSEGV"),
        ("python train.py read=/data/shard-0", "unverified", "config", "data that is not in the image"),
        ("python train.py network", "unverified", "config", "needs the network (data.invalid)"),
        ("python train.py kernel", "unverified", "compile", "needs a real accelerator"),
    ],
)
def test_only_the_jobs_own_faults_fail(shipped, script, status, reached, said):
    result = shipped.rehearse(STACK, "bash", "-c", script)
    assert (result["status"], result["reached"]) == (status, reached)
    assert said in result["summary"]


def test_a_job_is_stopped_at_the_memory_limit(train):
    result = train("memory", "--memory=800MB")
    assert (result["status"], result["reached"]) == ("unverified", "mesh")
    assert "more memory" in result["summary"]


def test_what_a_job_writes_counts_as_memory(shipped):
    result = shipped.rehearse(
        STACK, "sh", "-c", "head -c 1G /dev/zero > /tmp/x; sleep 9", options=["--memory=99MB"]
    )
    assert "more memory" in result["summary"]


def test_a_job_is_stopped_at_the_time_limit_and_leaves_no_process(train):
    mark = str(random.randrange(10**6, 10**7))
    result = train("stuck", "--timeout=8", f"--env=MARK={mark}")
    assert result["status"] == "unverified"
    assert "ran out of time" in result["summary"]
    assert result["frames"][0].startswith("/app/train.py:")
    assert subprocess.run(["pgrep", "-f", f"sleep {mark}"]).returncode == 1


@pytest.mark.matrix
def test_it_works_under_docker_as_the_images_user(shipped, docker, tmp_path):
    folder = Folder(shutil.copytree(shipped.root, tmp_path / "project"), shipped.cache)
    with (folder.root / "stacks.yaml").open("a") as matrix:
        matrix.write(f"workloads: {{w: {{stacks: [{STACK}], user: nobody}}}}\n")
    for env in ({}, docker.env | {"JAXSTACK_RUNTIME": "docker"}):
        assert folder.rehearse(f"{STACK}-w", "python", "train.py", env=env)["status"] == "pass"


@pytest.fixture
def job(tmp_path, shipped):
    """A project with jax alone, whose checks are quick."""
    folder = Folder(tmp_path / "project", shipped.cache)
    shutil.copy(CHECKOUT / "tests/support/jobs/train.py", folder.root)
    head = SYSTEM + "devices: [cpu]\njax: {0.7.0: {as_of: 2025-08-09}}\n"
    workload = "workloads: {job: {stacks: '*', copy: {train.py: /app/}, checks: [%s]}}"
    return lambda checks="": folder.write("stacks.yaml", head + workload % checks) and folder


def test_a_rehearsal_among_the_checks_decides_the_verdict(job):
    folder = job("{rehearse: python train.py, devices: 2}, {rehearse: python train.py network}")
    checks = folder.json("build", f"{STACK}-job")[f"{STACK}-job"]["report"]["checks"]
    local, networked = (each for each in checks if each["name"].startswith("workload-"))
    assert (local["status"], networked["status"]) == ("pass", "unverified")
    assert "on 2 simulated devices" in local["summary"]
    assert folder.json("list", f"{STACK}-job")[0]["checks"] == "unverified"


def test_submit_stops_at_a_failed_rehearsal_and_a_published_image_can_be_rehearsed(job, registry, tmp_path):
    folder = job()
    submit = ["submit", f"{STACK}-job", "--rehearse", "--print", f"--registry={registry}/rehearsal", "--"]
    submit += ["--workload=w", "--device-type=n2-standard-32-4", "--command"]
    failed = folder.run(*submit, "python train.py shapes", status=1)
    assert "failed its rehearsal" in failed.stderr
    assert not failed.stdout
    passed = folder.run(*submit, "python train.py")
    assert "`update` ran 3 times on 4 simulated devices" in passed.stderr
    elsewhere = Folder(tmp_path / "no matrix", folder.cache)
    mistyped = elsewhere.run("-f", "typo.yaml", "rehearse", passed.stdout.split()[4], "--", "true", status=2)
    assert "typo.yaml: no such file" in mistyped.stderr
    assert elsewhere.rehearse(passed.stdout.split()[4], "python", "train.py")["status"] == "pass"


@pytest.mark.parametrize(
    ("device", "arguments", "count"),
    [
        ("tpu", "--tpu-type=v5p-16", 8),
        ("tpu", "--tpu-type=v4-8 --num-slices=2", 8),
        ("tpu", "--tpu-type=v5litepod-16", 16),
        ("tpu", "--tpu-type=v6e-4x4", 16),
        ("tpu", "--tpu-type=tpu7x-8", 8),
        ("tpu", "--tpu-type=tpu7x-2x2x1", 8),
        ("cuda12", "--device-type=h100-80gb-8 --num-nodes 3", 24),
        ("cpu", "--device-type=unheard-of", None),
    ],
)
def test_an_xpk_type_gives_the_number_of_devices(tiny, device, arguments, count):
    stack = tiny.matrix(TINY.replace("cpu", device)).open().stack(f"jax1.0.0-{device}")
    planned = xpk.make_workload(stack, ["--workload=w", "--command=x", *arguments.split()], xpk.Contents())
    assert planned.devices == count


@pytest.mark.parametrize(
    ("check", "said"),
    [
        ("{rehearse: x, devices: 0}", "not a whole number above 0"),
        ("{rehearse: ' '}", "is not a command"),
        ("{rehears: x}", "Did you mean `rehearse`?"),
        ("{echo a: b}", "Quote a value"),
        ("{rehearse: x, processes: 3}", "3 processes cannot share 8 devices"),
    ],
)
def test_a_wrong_rehearsal_in_the_matrix_is_refused_with_its_line(tiny, check, said):
    tiny.matrix(TINY, f"workloads: {{w: {{stacks: '*', checks: [{check}]}}}}")
    assert said in (error := tiny.run("list", status=2).stderr)
    assert "stacks.yaml:5" in error
