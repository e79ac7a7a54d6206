"""What every case works with: a project, a cache, a registry, and each stack's wheels and base."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from jaxstack import conda
from jaxstack.base import bases
from jaxstack.engines.docker import context_wheels
from jaxstack.oci import layout
from jaxstack.oci.model import Image
from jaxstack.wheels.supply import Supply
from support.project import CHECKOUT, Folder

STACKS = {"cpu": "jax0.7.0-cpu", "cuda12": "jax0.7.0-cuda12", "maxtext": "jax0.12.1-cpu-maxtext"}


@dataclass(frozen=True)
class Subject:
    folder: Folder
    stack: str
    image: Image
    base: Image
    wheels: Path
    """A folder of the lock's wheels, with wheels.txt."""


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
    def __init__(self, top, cache_folder, registry, docker, runs):
        self.top, self.cache, self.docker, self.runs = top, cache_folder, docker, runs
        self.repository = f"{registry}/bench"
        self.starter = Folder(top / "starter", cache_folder)
        self.starter.run("init")
        self.crane = conda.tool(self.starter.open().cache, "crane")
        self.python = conda.tool(self.starter.open().cache, "python3.12")
        self.subject = cache(self._subject)

    def _subject(self, name):
        """Built and checked once, so that `push` has its report and the wheels are on disk."""
        folder, stack = self.starter, STACKS[name]
        if name == "maxtext":
            folder = Folder(shutil.copytree(CHECKOUT / "examples/maxtext", self.top / "maxtext"), self.cache)
        folder.run("build", stack)
        return self.staged(folder, stack)

    def staged(self, folder, stack):
        project = folder.open()
        built = project.built(project.matrix.one(stack))
        base, wheels = bases.cached(project.store, built.spec), self.top / f"wheels-{built.spec.digest[:12]}"
        wheels.mkdir()
        for file in context_wheels(Supply(project.store, built.spec)):
            if isinstance(file.content, Path):
                (wheels / file.path).hardlink_to(file.content)
            else:
                (wheels / file.path).write_bytes(file.content)
        return Subject(folder, stack, built.image, base.image, wheels)

    def fresh_registry(self, subject):
        """Leave nothing in the registry but the base."""
        shutil.rmtree(self.top / "registry/data", ignore_errors=True)
        self.upload(subject.base, "base")

    def upload(self, image, tag):
        store = self.starter.open().store
        with store.cache.scratch() as folder:
            layout.link(store, folder, image.manifest, [image.config], image.layers)
            shell(f"{self.crane} push {folder} {self.repository}:{tag}")

    def forget(self, subject, *kinds):
        """Drop the subject's own layers from the cache, so that they are made and written again."""
        for kind in ("builds", "layers", *kinds):
            shutil.rmtree(self.cache / "records" / kind, ignore_errors=True)
        for layer in set(subject.image.layers) - set(subject.base.layers):
            subject.folder.open().store.path(layer.digest).unlink(missing_ok=True)

    def pushed(self, subject, tag):
        """The bytes of a pushed image's layers above the base."""
        manifest = json.loads(shell(f"{self.crane} manifest {self.repository}:{tag}"))
        return sum(layer["size"] for layer in manifest["layers"][len(subject.base.layers) :])

    def in_registry(self):
        return sum(
            path.stat().st_size for path in (self.top / "registry/data").rglob("data") if path.is_file()
        )
