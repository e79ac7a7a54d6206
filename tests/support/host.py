"""pytest-testinfra hosts whose commands each run in a fresh container of an image."""

import os
import ssl
from pathlib import Path
from unittest import mock

from testinfra.backend.base import BaseBackend
from testinfra.host import Host

from jaxstack import runtime
from support.commands import run
from support.project import JAXSTACK

CERTIFICATES = Path(os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile)
"""What this host trusts, which a company's proxy in front of the index may need."""


DECOYS = """
    mkdir /decoys
    for library in $(find /opt/venv -path '*/nvidia/*' -name 'lib*.so.*'); do
        cp /usr/lib/*/libuuid.so.1 /decoys/${library##*/}
    done
    LD_LIBRARY_PATH=/decoys jax-doctor --only backend-init --only sharded-train-step
"""
"""Checks a CUDA image with a false copy of each of its NVIDIA libraries on LD_LIBRARY_PATH."""


class _Backend(BaseBackend):
    NAME = "jaxstack"

    def __init__(self, store, image, runtime_name, env, mounts):
        super().__init__(runtime_name)
        self.store, self.image, self.env = store, image, env
        self.mounts = [runtime.Mount(CERTIFICATES, "/mnt/ca.pem"), *mounts]

    def run(self, command, *arguments, **options):
        line = self.get_command(command, *arguments)
        trust = {"PIP_CERT": "/mnt/ca.pem", "SSL_CERT_FILE": "/mnt/ca.pem"} if " install " in line else {}
        online = "jax-doctor" not in line  # it starts jax.distributed
        job = runtime.Job(["bash", "-c", line], self.mounts, trust, network=online, owners=True, timeout=600)
        with mock.patch.dict(os.environ, self.env):
            outcome = runtime.run(self.store, self.image, job, self.hostname)
        return self.result(outcome.status, self.encode(line), outcome.stdout, outcome.stderr)


def host_of(folder, stack, runtime_name, docker, mounts=()):
    project = folder.open()
    image = project.built(project.matrix.one(stack)).image
    host = Host(backend := _Backend(project.store, image, runtime_name, docker.env, mounts))
    backend.set_host(host)
    return host


SINGLE_USER = ["unshare", "--map-user=1234", "--map-group=1234"]
"""Runs a command as an ordinary user who has no subordinate IDs, and who owns this user's files."""


def as_ordinary_user(folder, *arguments, status=0, hidden=()):
    """Run jaxstack as on a cluster's login node: no root, no Docker, and none of the `hidden` programs."""
    programs = folder.root.parent / f"bin-{'-'.join(hidden)}"
    if not programs.exists():
        programs.mkdir()
        for path in Path("/usr/bin").iterdir():
            if path.name not in hidden:
                (programs / path.name).symlink_to(path)
    env = folder.env | {"PATH": str(programs), "DOCKER_HOST": f"unix://{programs}/none", "USER": "someone"}
    return run([*SINGLE_USER, JAXSTACK, *arguments], status=status, cwd=folder.root, env=env, input="")
