"""Stacks that are locked and built aside, so that the user's folder changes only when a trial is adopted."""

import io
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, redirect_stderr
from dataclasses import replace
from pathlib import Path

from jaxstack import atomic, matrix, render, spec
from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.lock import baseimage, locker
from jaxstack.lock.format import Pin
from jaxstack.matrix import Matrix, Stack, document
from jaxstack.matrix.expand import expand
from jaxstack.project import Build, Project, mending
from jaxstack.runtime import Mount

WORKSPACE = "/workspace"
_RENDERED = {*spec.GENERATED, *spec.STAGED} - {"requirements.txt", "base.txt"}


def workspace(*, writable: bool = False) -> Mount:
    """The current folder, where the user's scripts are."""
    return Mount(Path.cwd(), WORKSPACE, writable)


def matrix_of(path: Path, content: bytes) -> Matrix:
    """The matrix that `path` would be if it held `content`."""
    return expand(document.parse(path, content))


def quietly() -> AbstractContextManager[object]:
    """Drop the progress of a trial's steps, so that a search shows one line for each trial."""
    return redirect_stderr(io.StringIO())


@contextmanager
def aside(cache: Cache, path: Path, stacks: Iterable[Stack]) -> Iterator[Project]:
    """A project of these stacks and those that they follow, working on a copy of their folders."""
    moved: dict[str, Stack] = {}

    def move(stack: Stack) -> Stack:
        if stack.name not in moved:
            parent = stack.parent and move(stack.parent)
            moved[stack.name] = replace(stack, aside=scratch, parent=parent)
            if stack.folder.is_dir():
                shutil.copytree(stack.folder, scratch / stack.name, ignore=lambda *_: _RENDERED)
        return moved[stack.name]

    with cache.scratch() as scratch:
        for stack in stacks:
            move(stack)
        yield Project(Matrix(path, moved), cache)


def build(trial: Project, stack: Stack) -> Build:
    trial.lock(stack)
    trial.render(stack, quiet=True)
    return mending(lambda: trial.build(stack))


def build_pins(project: Project, like: Stack, pins: Mapping[str, Pin]) -> Build:
    """An image with the settings of `like` and exactly these packages."""
    with aside(project.cache, project.matrix.path, [like]) as trial:
        for stack in trial.matrix.stacks.values():
            # A parent keeps the names that it had, so that the packages fall into the layers that are cached.
            earlier = trial.locker.stored(stack)
            names = pins if stack.name == like.name else earlier.pins if earlier else ()
            trial.locker.keep(stack, {name: pin for name, pin in pins.items() if name in names}, "")
        stack = trial.matrix.stacks[like.name]
        return build(trial, replace(stack, jax=pins["jax"].version) if "jax" in pins else stack)


def adopt(trial: Project, before: bytes, after: bytes) -> None:
    """Make a trial's locks the project's own, and change the matrix's text from `before` to `after`."""
    path = trial.matrix.path
    locked = [stack for stack in trial.matrix.stacks.values() if trial.lock_state(stack) == "current"]
    for stack in trial.matrix.stacks.values():
        render.refuse_hand_edits(replace(stack, aside=None))
    if path.read_bytes() != before:
        raise JaxstackError(f"{path} was changed meanwhile, and is left as it is. Run the command again.")
    for stack in locked:
        own = replace(stack, aside=None)
        atomic.write(locker.path_of(own), str(trial.locker.stored(stack)).encode())
        if baseimage.path_of(stack).exists():
            atomic.write(baseimage.path_of(own), baseimage.path_of(stack).read_bytes())
    atomic.write(path, after)
    project = Project(matrix.load(path), trial.cache)
    for name in trial.matrix.stacks:
        project.render(project.matrix.stacks[name], quiet=True)
