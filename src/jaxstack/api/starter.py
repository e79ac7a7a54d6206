"""Starting a project."""

from collections.abc import Sequence
from pathlib import Path

from jaxstack.api import locking
from jaxstack.api.project import Project
from jaxstack.cache import Cache
from jaxstack.errors import InputError, suggest
from jaxstack.host import atomic, progress
from jaxstack.host import shipped as shipped_files
from jaxstack.matrix.devices import DEVICES
from jaxstack.starter import survey


def init(
    folder: Path, devices: Sequence[str] = (), *, shipped: bool = False, ci: str | None = None
) -> Project:
    """Write a matrix with one workload for the folder's project, or else the shipped one with its locks."""
    if unknown := [name for name in devices if name not in DEVICES]:
        raise InputError(f"--device {unknown[0]}: no such device. {suggest(unknown[0], DEVICES)}")
    path = folder / "stacks.yaml"
    files = {}
    if ci:
        from jaxstack.api.ci import render_github_files

        files = {folder / name: content for name, content in render_github_files(folder).items()}
    if not path.exists():
        files |= _draft_files(path, devices, None if shipped else survey.read(folder))
    elif not ci or devices or shipped:  # A project that has its matrix can still get the workflows.
        raise InputError(f"{path} exists already, and is left as it is.")
    _write_new(files)
    project = Project.load(path)
    if any(target.name == "requirements.txt" for target in files):
        with progress.reporting(progress.SILENT):
            for stack in project.matrix.select([]):
                locking.render_files(project.store, stack, project.locks(stack))
    return project


def _write_new(files: dict[Path, bytes]) -> None:
    for target, content in files.items():
        if target.exists() and target.read_bytes() != content:
            raise InputError(f"{target} exists already, and is left as it is.")
    for target, content in files.items():
        atomic.write(target, content)


def _draft_files(path: Path, devices: Sequence[str], project: survey.Survey | None) -> dict[Path, bytes]:
    if project:
        from jaxstack.starter import draft

        with (cache := Cache.from_environment()).in_use():
            return {path: draft.write_matrix(cache, project, devices).encode()}
    if devices:
        raise InputError("--device needs a project in the folder. The shipped matrix has every device.")
    root = shipped_files.ROOT
    sources = (*root.glob("images/*/requirements.txt"), root / "stacks.yaml")
    return {path.parent / source.relative_to(root): source.read_bytes() for source in sources}
