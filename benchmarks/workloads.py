"""A workload on one of the stacks, as a jaxstack project and as a Dockerfile for BuildKit."""

import os
import shutil
from functools import cached_property

import yaml
from uv import find_uv_bin

from jax_doctor.bundle import bundle
from support.project import Folder

CHECK = "python /app/src/train.py"
XPK = ["--", "--workload", "w", "--command", "true", "--device-type"]
DOCKERFILE = """FROM {repository}:base
RUN --mount=source=install,target=/install cd /install && python3.12 -m venv --without-pip /opt/venv \\
 && ./uv pip install --quiet --no-config --no-deps --require-hashes --compile-bytecode --no-cache \\
 --python /opt/venv/bin/python -r wheels.txt
ENV PATH=/opt/venv/bin:$PATH JAXSTACK_DEVICE={device}
COPY --link jax-doctor /usr/local/bin/
COPY --link src /app/src
"""


class Workload:
    """The stack with one small source file. Both sides download its wheels from a loopback index."""

    def __init__(self, bench, name, label, **matrix):
        self.bench = bench
        origin, stack = bench.project(name)
        self.folder = Folder(shutil.copytree(origin.root, bench.top / f"{name}-{label}"), bench.cache)
        self.folder.env = origin.env
        self._matrix = yaml.safe_load((origin.root / "stacks.yaml").read_text()) | matrix
        workloads = self._matrix.setdefault("workloads", {})
        self.stack = stack if name in workloads else f"{stack}-{name}"
        self.settings = workloads.setdefault(name, {"stacks": [stack]})
        self._submitted = set()
        self.set(copy={"src": "/app/src"}, checks=[])
        self.edit()

    def set(self, **settings):
        self.settings |= settings
        self.folder.write("stacks.yaml", yaml.safe_dump(self._matrix))

    def edit(self):
        self.folder.write("src/train.py", f"print({os.urandom(8).hex()!r})\n")

    @cached_property
    def subject(self):
        self.folder.run("build", self.stack, "--no-registry")
        return self.bench.staged(self.folder, self.stack)

    def submit(self, cache=None):
        """Build, check and push. With `cache`, as on another machine."""
        machine = "h100-80gb-8" if "cuda" in self.stack else "n2-standard-32-1"
        env = self.subject.index_settings | ({"JAXSTACK_CACHE": str(cache)} if cache else {})
        arguments = [self.stack, "--print", f"--registry={self.bench.repository}", *XPK, machine]
        command = self.folder.run("submit", *arguments, env=env).stdout
        assert command not in self._submitted, "the edit did not reach the image"
        self._submitted.add(command)

    @cached_property
    def _context(self):
        (context := self.folder.root).joinpath("install").mkdir()
        shutil.copy(find_uv_bin(), context / "install/uv")
        (context / "install/wheels.txt").write_text(self.subject.requirements())
        (context / "jax-doctor").write_bytes(bundle())
        (context / "jax-doctor").chmod(0o755)
        device = self.folder.open().stack(self.stack).device.name
        self.folder.write("Dockerfile", DOCKERFILE.format(repository=self.bench.repository, device=device))
        return context

    def buildx(self, tag="edited", run=None):
        """Build and push with the published image as cache, then `docker run` a command if one is given."""
        image, docker = f"{self.bench.repository}-peer:{tag}", self.bench.buildkit
        output = f"--output=type=image,name={image},push=true,unpack=false,compression=zstd"
        caches = ["--cache-to=type=inline", f"--cache-from={self.bench.repository}-peer:published"]
        docker(
            "buildx",
            "build",
            "--quiet",
            "--network=host",
            "--provenance=false",
            output,
            *caches,
            self._context,
        )
        if run:
            docker("run", "--rm", "--network=none", "--shm-size=4g", image, "bash", "-ec", run)

    @cached_property
    def _published(self):
        """A copy of the registry's files, with each side's image published."""
        self.bench.fresh_registry(self.subject)
        self.folder.run("push", self.stack, f"--registry={self.bench.repository}")
        self.buildx("published")
        copy = f"{self.folder.root}.published"
        _copy_registry(self.bench.top / "registry/data", copy)
        return copy

    def reset_registry(self):
        published, data = self._published, self.bench.top / "registry/data"
        shutil.rmtree(data)
        _copy_registry(published, data)


def _copy_registry(source, target):
    """Only blobs are linked: the registry rewrites a tag's file in place, which would change both copies."""

    def copy(old, new):
        return os.link(old, new) if old.endswith("/data") else shutil.copy2(old, new)

    shutil.copytree(source, target, copy_function=copy)
