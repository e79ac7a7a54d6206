"""Keeping the matrix current: adding a release, moving a pin, comparing, bisecting and reporting."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import TypeVar

from jax_doctor.results import Report
from jaxstack import matrix, spec
from jaxstack.api import building, locking, registries
from jaxstack.api.project import Project
from jaxstack.cache import Cache
from jaxstack.checks import checking
from jaxstack.engines.build import Build
from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import atomic, progress, shipped
from jaxstack.host.progress import Reporter
from jaxstack.index import memory
from jaxstack.lock import locks as lock_files
from jaxstack.matrix import Stack
from jaxstack.matrix.schema import PYTHONS
from jaxstack.oci.model import Image
from jaxstack.pins.changes import Change
from jaxstack.reports import diff as differences
from jaxstack.reports import page
from jaxstack.search import add as adding
from jaxstack.search import bisect as bisecting
from jaxstack.search import command, fixenvironment, fixstack, operands, upgrade
from jaxstack.search.operands import Operand
from jaxstack.search.trials import Proposal, Trials
from jaxstack.source import outputs
from jaxstack.spec import render

T = TypeVar("T")


def _make_trials(project: Project) -> Trials:
    """Lets a search build and check any locks, with no change to the project's files."""
    store, restart = project.store, building.restart_on_change

    def build(stack: Stack, locks: lock_files.Locks) -> Build:
        return restart(lambda: building.build(store, stack, spec.describe(store, stack, locks)))

    def check(built: Build) -> Report:
        return restart(lambda: checking.check(store, building.rebuild_missing_layers(store, built)))

    return Trials(store, build, check)


def _adopt(project: Project, result: T, proposal: Proposal | None) -> T:
    """Write what a search has found, and hand on its result. If it cannot be written whole, nothing is."""
    if not proposal:
        return result
    path = project.matrix.path
    stacks = lock_files.with_parents(matrix.parse(path, proposal.after).stacks.values())
    rendered = [stacks[name] for name in proposal.locks if not stacks[name].published]
    for stack in rendered:
        render.refuse_hand_edits(stack)
    if path.read_bytes() != proposal.before:
        raise JaxstackError(f"{path} was changed meanwhile, and is left as it is. Run the command again.")
    for name, locks in proposal.locks.items():
        if locks:
            lock_files.write(stacks[name], locks)
    atomic.write(path, proposal.after)
    project.matrix = matrix.load(path)
    with progress.reporting(progress.SILENT):
        for stack in rendered:
            locking.render_files(project.store, stack, lock_files.read(project.store, stack))
    return result


def add(
    project: Project, version: str, devices: Sequence[str] = (), as_of: date | None = None
) -> adding.Addition:
    """Add a jax release, at a date when its libraries pass the checks."""
    with project.working():
        return _adopt(project, *adding.add(_make_trials(project), project.matrix, version, devices, as_of))


def fix(project: Project, stack: Stack | str) -> fixstack.StackFix:
    """Find the smallest change that makes the checks pass, and write it into the matrix and the locks."""
    with project.working(), memory.shared():
        return _adopt(project, *fixstack.fix(_make_trials(project), project.matrix, project.stack(stack)))


def fix_environment(python: str) -> fixenvironment.EnvironmentFix:
    """Find a command that makes an interpreter's environment pass the checks. Nothing is changed."""
    with (cache := Cache.from_environment()).in_use():
        if not (found := shutil.which(f"{python}/bin/python") or shutil.which(python)):
            raise InputError(f"--python {python}: no such interpreter or environment.")
        return fixenvironment.fix(cache, str(Path(found).absolute()))


def upgrade_packages(
    project: Project, stacks: Sequence[Stack], requests: Sequence[str]
) -> dict[str, list[Change]]:
    """Move single pins and hold the rest. Returns what changed in each lock."""
    with project.working(), memory.shared():
        return _adopt(project, *upgrade.upgrade(project.store, project.matrix, stacks, requests))


def open_project(path: Path, names: Sequence[str], reporter: Reporter | None = None) -> Project:
    """In a folder with no matrix, lock files and published images get the shipped matrix's settings."""
    if path == Path("stacks.yaml") and not path.exists() and not any(map(operands.names_a_stack, names)):
        path = shipped.ROOT / "stacks.yaml"
    return Project.load(path, reporter=reporter)


def read_pair(
    project: Project, first: str, second: str, python: str | None = None
) -> tuple[Operand, Operand]:
    """Two stacks, lock files or published images, for `diff` and `bisect`."""
    if python not in (None, *PYTHONS):
        raise InputError(f"--python {python}: choose from {', '.join(PYTHONS)}.")
    with project.working():
        stacks = {name: project.stack(name) for name in (first, second) if operands.names_a_stack(name)}
        if python and not any(Path(name).is_file() for name in (first, second)):
            raise InputError("--python is for lock files. A stack or an image has its own Python.")
        beside = next(iter(stacks.values()), None)

        def find(name: str) -> Operand:
            if stack := stacks.get(name):
                locks = locking.lock(project.store, project.matrix, stack)
                return Operand(stack.name, locks.pins, locks.as_of, stack, is_stack=True)
            if Path(name).is_file():
                return operands.read_file(project.matrix, Path(name), beside, python)
            built = _list_built(project)
            return operands.read_reference(project.store, name, beside or project.matrix.select([])[0], built)

        return find(first), find(second)


def _list_built(project: Project) -> Iterator[Image]:
    for stack in project.matrix.select([]):
        with suppress(InputError):  # That is reported when the stack itself is named.
            if build := project.built(stack):
                yield build.image


def diff_packages(a: Operand, b: Operand) -> differences.Difference:
    return differences.compare_packages(a, b)


def diff(
    project: Project, a: Operand, b: Operand, target: str | None = None, step: str | None = None
) -> differences.Difference:
    """Compare the images. With a `target` or `step`, also the memory that a step needs in each."""

    def load_image(operand: Operand) -> Image:
        if operand.is_stack:
            return project.build(operand.like).image
        return operand.published or operands.build_image(_make_trials(project), operand)

    compilation = differences.Compilation(target, step) if target or step is not None else None
    return project.run(lambda: differences.compare_images(project.store, a, b, load_image, compilation))


def bisect(
    project: Project,
    good: Operand,
    bad: Operand,
    line: Sequence[str],
    *,
    error: str | None = None,
    timeout: float = 600,
    network: bool = False,
    writable: bool = False,
) -> bisecting.Finding:
    """Find the package version that makes the command `line` fail."""
    job = command.job(line, timeout=timeout, network=network, writable=writable)
    with project.working():
        return bisecting.bisect(command.Command(_make_trials(project), job, error), good, bad)


def survey_matrix(project: Project, stacks: Sequence[Stack], *, published: bool = False) -> page.Overview:
    """The matrix as it stands. With `published`, the registry is asked which rev each image is."""
    try:
        repository = registries.connect(project, or_last_used=True)
    except InputError:
        if project.registry.name or published or project.matrix.registry:
            raise
        repository = None
    with project.working():
        rows, images = [], dict[str, Image]()
        for stack in stacks:
            build = project.read_record(stack)
            report = project.report(build) if build else None
            rows.append(page.make_row(stack, project.locks(stack), build, report, repository, published))
            images |= {stack.name: build.image} if build else {}
    return page.make_overview(rows, images)


def write_overview(found: page.Overview, path: Path, *, markdown: bool = False) -> None:
    outputs.refuse_foreign(path)
    atomic.write(path, format_overview(found, markdown=markdown).encode())


def format_overview(found: page.Overview, *, markdown: bool = False) -> str:
    return page.render_markdown(found) if markdown else page.render_html(found)
