"""What every case works with: a project, a cache, a registry, and each stack's wheels and base."""

import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from unittest import mock
from urllib.parse import unquote

from packaging.utils import parse_wheel_filename

from benchmarks import buildkit
from jaxstack import conda
from jaxstack.base import bases
from jaxstack.engines import direct
from jaxstack.engines.docker import fetch_wheels
from jaxstack.oci.model import Image
from jaxstack.oci.registry import Repository
from jaxstack.oci.upload import Uploader
from jaxstack.wheels.supply import Supply
from support import services
from support.doctor import add_doctor
from support.index import Index, requested_part
from support.project import CHECKOUT, TINY, Folder

STACKS = {"cpu": "jax0.7.0-cpu", "cuda12": "jax0.7.0-cuda12", "maxtext": "jax0.12.1-cpu-maxtext"}


@dataclass(frozen=True)
class Subject:
    folder: Folder
    stack: str
    image: Image
    base: Image
    wheels: Path
    """A folder of the lock's wheels, with wheels.txt."""
    index: Index
    """Serves that folder. It lists the published wheels, and forwards what was built from source."""

    @property
    def index_settings(self):
        return {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": self.index.url,
            "PIP_EXTRA_INDEX_URL": "",
            "PIP_FIND_LINKS": "",
        }

    def requirements(self):
        """For an installer that downloads every wheel from the index."""
        lines = []
        for path in sorted(self.wheels.glob("*.whl")):
            with path.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            url = self.index.url.replace("simple", f"files/{path.name}")
            lines.append(f"{_name(path)} @ {url} --hash=sha256:{sha256}\n")
        return "".join(lines)


def _name(wheel):
    return parse_wheel_filename(wheel.name)[0]


def _send_file(request):
    """Wheels are sent by the kernel, so that serving them takes little from either side."""
    if not request.path.startswith("/files/"):
        return False
    path = request.server.index.folder / unquote(request.path.rpartition("/")[2])
    status, headers, part = requested_part(request, path.stat().st_size)
    request.reply(status, headers=headers | {"Content-Length": len(part)})
    with path.open("rb") as file:
        request.connection.sendfile(file, part.start, len(part)) if request.command == "GET" else None
    return True


def versus(what, ours, name, theirs):
    return what, f"{ours:.2f} s", f"{name}: {theirs:.2f} s", f"{theirs / ours:.2f}x"


def shell(script, **options):
    result = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}"
    return result.stdout


@dataclass(frozen=True)
class Way:
    work: Callable[[], object]
    before: Callable[[], object] = lambda: None
    """It is not timed, and neither is writing out what it left."""
    most_runs: int = 1000

    def seconds(self):
        self.before()
        shell("sync")
        started = time.perf_counter()
        self.work()
        return time.perf_counter() - started


def medians(runs, *ways):
    """Each way's median seconds. They take turns, so that a slow minute of the host costs them alike."""
    seconds = [[] for _ in ways]
    for run in range(runs):
        for way, taken in zip(ways, seconds, strict=True):
            if run < way.most_runs:
                taken.append(way.seconds())
    for taken in seconds:
        print(f"  {' '.join(f'{each:.2f}' for each in taken)} s", file=sys.stderr)
    return [statistics.median(taken) for taken in seconds]


class Bench:
    def __init__(self, top, cache_folder, buildkit_system, runs, running):
        """Servers start when a case first needs them, and end with the ExitStack `running`."""
        self.top, self.cache, self.runs = top, cache_folder, runs
        self._buildkit_system, self._running = buildkit_system, running
        self.repository = f"{running.enter_context(services.registry(top / 'registry'))}/bench"
        self.starter = Folder(top / "starter", cache_folder)
        self.starter.run("init")
        self.crane = conda.fetch_tool(self.starter.open().store, "crane")
        self.python = conda.fetch_tool(self.starter.open().store, "python3.12")
        self.project, self.subject = cache(self._project), cache(self._subject)

    @cached_property
    def docker(self):
        return self._running.enter_context(services.docker_daemon())

    @cached_property
    def buildkit(self):
        return self._running.enter_context(buildkit.daemon(self._buildkit_system, self.top))

    def _project(self, name):
        """A folder and one of its stacks."""
        if name == "maxtext":
            return Folder(
                shutil.copytree(CHECKOUT / "examples/maxtext", self.top / name), self.cache
            ), STACKS[name]
        if name != "tiny":
            return self.starter, STACKS[name]
        index = self._running.enter_context(closing(Index(self.top / "stand-ins", forward=True)))
        index.add_jax()
        add_doctor(index)
        index.add("humanize", "1.0", day="2024-06-01")
        index.add("humanize", "2.0", day="2025-03-01")
        return Folder(self.top / name, self.cache, index).matrix(
            TINY, "packages: [doctor, humanize]"
        ), "jax1.0.0-cpu"

    def _subject(self, name):
        """Built and checked once, so that `push` has its report and the wheels are on disk."""
        folder, stack = self.project(name)
        folder.run("build", stack, "--no-registry")
        return self.staged(folder, stack)

    def staged(self, folder, stack):
        project = folder.open()
        built = project.built(project.matrix.one(stack))
        base, wheels = (
            bases.read_cached(project.store, built.spec),
            Path(tempfile.mkdtemp(dir=self.top)) / "wheels",
        )
        index = self._running.enter_context(closing(Index(wheels, forward=True)))
        index.fault = _send_file
        with mock.patch.dict(os.environ, folder.env, clear=True):
            files = list(fetch_wheels(Supply(project.store, folder.open().spec(stack))))
        for file in files:
            if not isinstance(file.content, Path):
                (wheels / file.path).write_bytes(file.content)
                continue
            (path := wheels / file.path).hardlink_to(file.content)
            if file.content.parent.name in built.spec.lock.pins[_name(path)].hashes:
                index.add_file(_name(path), path)
        return Subject(folder, stack, built.image, base.image, wheels, index)

    def fresh_registry(self, subject):
        """Leave nothing in the registry but the base."""
        shutil.rmtree(self.top / "registry/data", ignore_errors=True)
        self.upload(subject.base, "base")

    def upload(self, image, tag):
        repository = Repository(self.repository)
        Uploader(repository).upload(image)
        repository.tag(image.digest, tag)

    def forget(self, subject, *kinds):
        """Drop the subject's own layers from the cache, so that they are made and written again.

        A device's Debian packages stay, as the other ways do not install them.
        """
        project = subject.folder.open()
        system = direct.add_system(
            spec := project.spec(subject.stack), bases.read_cached(project.store, spec), project.store
        )
        for kind in ("builds", "installed", "layers", *kinds):
            shutil.rmtree(self.cache / "records" / kind, ignore_errors=True)
        for layer in set(subject.image.layers) - set(system.image.layers):
            project.store.blob_path(layer.digest).unlink(missing_ok=True)

    def pushed(self, subject, tag):
        """The bytes of a pushed image's layers above the base."""
        manifest = json.loads(shell(f"{self.crane} manifest {self.repository}:{tag}"))
        return sum(layer["size"] for layer in manifest["layers"][len(subject.base.layers) :])

    def in_registry(self):
        return sum(
            path.stat().st_size for path in (self.top / "registry/data").rglob("data") if path.is_file()
        )
