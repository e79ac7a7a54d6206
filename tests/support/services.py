"""Debian's Docker daemon and registry, each in a folder of its own and on loopback only."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from jaxstack.host import process
from support.commands import run


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def _serving(command, family, address, log):
    with log.open("wb") as output, process.start(command, stdout=output, stderr=output) as child:
        for _ in range(1200):
            with socket.socket(family) as probe:
                if probe.connect_ex(address) == 0:
                    break
            assert child.poll() is None, log.read_text()
            time.sleep(0.05)
        else:
            raise TimeoutError(log.read_text())
        yield


@contextmanager
def registry(folder, *, http=None, **settings):
    """Yield `127.0.0.1:PORT`. `http` and `settings` add to the registry's configuration."""
    folder.mkdir(parents=True, exist_ok=True)
    port = free_port()
    configuration = {
        "version": "0.1",
        "log": {"level": "error"},
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}, "delete": {"enabled": True}},
        "http": {"addr": f"127.0.0.1:{port}", **(http or {})},
        **settings,
    }
    (folder / "config.yml").write_text(json.dumps(configuration))
    with _serving(
        ["docker-registry", "serve", folder / "config.yml"],
        socket.AF_INET,
        ("127.0.0.1", port),
        folder / "log",
    ):
        yield f"127.0.0.1:{port}"
    shutil.rmtree(folder / "data", ignore_errors=True)


class Docker:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"DOCKER_HOST": f"unix://{folder}/docker.sock"}

    def __call__(self, *arguments, env=None, **options):
        environment = os.environ | self.env | {"DOCKER_BUILDKIT": "0"} | (env or {})
        return run(["docker", *arguments], env=environment, **options)


@contextmanager
def docker_daemon():
    """A daemon that leaves the host's network alone. Its folder is short, as socket paths must be."""
    with tempfile.TemporaryDirectory(prefix="dockerd-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "daemon.json").write_text("{}")
        command = [
            shutil.which("dockerd", path=f"{os.environ['PATH']}:/usr/sbin"),
            f"--host=unix://{folder}/docker.sock",
        ]
        command += [f"--data-root={folder}/data", f"--exec-root={folder}/run", f"--pidfile={folder}/pid"]
        command += [
            f"--config-file={folder}/daemon.json",
            "--bridge=none",
            "--iptables=false",
            "--ip6tables=false",
        ]
        command += ["--ip-forward=false", "--ip-masq=false"]
        with _serving(command, socket.AF_UNIX, str(folder / "docker.sock"), folder / "log"):
            docker = Docker(folder)
            docker("version")
            yield docker
        # The daemon leaves the host's network namespace mounted here.
        subprocess.run(["umount", folder / "run/netns/default"], capture_output=True)


@contextmanager
def containerd():
    """Yield the `ctr` command for a containerd of its own, as a Kubernetes node has."""
    with tempfile.TemporaryDirectory(prefix="containerd-") as name:
        folder = Path(name)
        (folder / "config.toml").write_text('version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n')
        command = ["containerd", f"--config={folder}/config.toml", f"--address={folder}/sock"]
        command += [f"--root={folder}/root", f"--state={folder}/state"]
        with _serving(command, socket.AF_UNIX, f"{folder}/sock", folder / "log"):
            yield f"ctr --address {folder}/sock"
