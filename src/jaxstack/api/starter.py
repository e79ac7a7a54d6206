"""Starting a project."""

from pathlib import Path

from jaxstack.api import locking
from jaxstack.api.project import Project
from jaxstack.errors import InputError
from jaxstack.host import atomic, progress, shipped


def init(folder: Path) -> Project:
    """Write the shipped matrix, with its locks and Dockerfiles."""
    sources = [*shipped.ROOT.glob("images/*/requirements.txt"), shipped.ROOT / "stacks.yaml"]
    targets = {folder / source.relative_to(shipped.ROOT): source.read_bytes() for source in sources}
    for target, content in reversed(targets.items()):
        if target.exists() and (target.name == "stacks.yaml" or target.read_bytes() != content):
            raise InputError(f"{target} exists already, and is left as it is.")
    for target, content in targets.items():
        atomic.write(target, content)
    project = Project.load(folder / "stacks.yaml")
    with progress.reporting(progress.SILENT):
        for stack in project.matrix.select([]):
            locking.render_files(stack, project.locks(stack))
    return project
