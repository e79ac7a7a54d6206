"""A real stack, from `push` through Docker to two pods of xpk's JobSet."""

import os
import shlex
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from publish import gateway as servers
from publish import pods
from publish.places import Remote

STACK = "jax0.7.0-cpu"
TRAIN = """
import sys, time
import jax, jax_xpk, numpy as np
from jax.sharding import NamedSharding, PartitionSpec

jax_xpk.initialize(coordinator_bind_address="127.0.0.1:6002")
rows = NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), PartitionSpec("data"))
x = jax.make_array_from_process_local_data(rows, np.full(4, 1.0 + jax.process_index(), "float32"))
step = jax.jit(lambda w, x: w - 0.1 * jax.grad(lambda w: ((w * x - 1) ** 2).mean())(w))
w = 0.0
for _ in range(40):
    w = step(w, x)
print(f"rank {jax.process_index()} of {jax.process_count()}: w = {w:.3f} {sys.argv[1]}", flush=True)
if sys.argv[1] == "wait":
    time.sleep(600)
sys.exit(7 * jax.process_index())
"""
"""The least squares fit over both processes' data is 0.6; either one's alone gives 1 or 0.5."""


@pytest.fixture(scope="session")
def published(shipped, origin, docker, tmp_path_factory):
    gateway = servers.Gateway(origin)
    remote = Remote(origin, gateway.address, tmp_path_factory.mktemp("login"))
    reference = shipped.run("push", STACK, env=remote.env).stdout.strip()
    docker("pull", reference, env=remote.env)
    yield SimpleNamespace(reference=reference, env=remote.env)
    gateway.close()


@pytest.fixture(scope="session")
def jobset(shipped, published, xpk, tmp_path_factory):
    script = f'cd /tmp && python -c {shlex.quote(TRAIN)} "$MODE"; exit $?'
    arguments = [*pods.PLACE, "--device-type", "n2-standard-4-2", "--command", script]
    line = shipped.run("xpk", STACK, "--", *arguments, env=published.env).stdout
    return pods.dry_run(xpk, line, tmp_path_factory.mktemp("jobset"))


@contextmanager
def two_pods(docker, jobset, **more):
    """They share one network namespace, which has only loopback. bash is process 1, as in Kubernetes."""
    names = []
    try:
        for index in range(2):
            image, command, env = pods.pod(jobset, index)
            first = ["--network=none", "--hostname=localhost", "--add-host=demo-slice-job-0-0.demo:127.0.0.1"]
            network = [f"--network=container:{names[0]}"] if names else first
            variables = [f"--env={name}={value}" for name, value in (env | more).items()]
            names.append(
                docker("run", "-d", "--entrypoint=", *network, *variables, image, *command).stdout.strip()
            )
        yield names
    finally:
        docker("rm", "--force", *names)


def test_the_pushed_image_is_valid_and_runs_under_docker(published, docker, tool):
    subprocess.run(
        [tool("crane"), "validate", "--remote", published.reference],
        env=os.environ | published.env,
        check=True,
    )
    script = "import jax; print(jax.__version__, jax.numpy.arange(4).sum())"
    assert (
        docker("run", "--rm", "--network=none", published.reference, "python", "-c", script).stdout
        == "0.7.0 6\n"
    )


def test_two_pods_train_together_and_return_their_exit_status(docker, jobset):
    with two_pods(docker, jobset, MODE="end") as names:
        statuses = docker("wait", *names, timeout=400).stdout.split()
        logs = [docker("logs", name) for name in names]
    for rank, log in enumerate(logs):
        assert f"rank {rank} of 2: w = 0.600 end" in log.stdout, log.stdout + log.stderr
        assert "accelerator" in log.stdout.partition("rank")[0]
    assert statuses == ["0", "7"]


def test_two_pods_stop_on_sigterm(docker, jobset):
    with two_pods(docker, jobset, MODE="wait") as names:
        for name in names:
            follow = ["docker", "logs", "--follow", name]
            with subprocess.Popen(
                follow, env=os.environ | docker.env, stdout=subprocess.PIPE, text=True
            ) as log:
                assert any("w = 0.600" in line for line in log.stdout)
                log.terminate()
        # The coordinator goes last, as jax aborts a process that loses it.
        docker("kill", "--signal=TERM", names[1])
        docker("wait", names[1], timeout=120)
        docker("kill", "--signal=TERM", names[0])
        assert docker("wait", *names, timeout=120).stdout.split() == ["143", "143"]


@pytest.mark.matrix
def test_pods_without_their_device_stop_before_the_command(docker, jobset):
    with two_pods(docker, jobset, MODE="end", JAXSTACK_DEVICE="cuda12") as names:
        assert docker("wait", *names, timeout=400).stdout.split() == ["1", "1"]
        log = docker("logs", names[0]).stdout
    assert "would run on the CPU" in log
    assert "w = " not in log
