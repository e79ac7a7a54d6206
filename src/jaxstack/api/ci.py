"""The CI files for a project. jaxstack's own are made from the same templates: `make workflows`."""

import json
import re
import shlex
import shutil
from pathlib import Path

import jinja2

from jaxstack.errors import InputError
from jaxstack.host import atomic, process, shipped

_TEMPLATES = shipped.TEMPLATES / "ci"


def github_files(project_folder: Path) -> dict[Path, bytes]:
    """Workflows by their path from the folder. They go to its repository's top, which may be above it."""
    inside = _git(project_folder, "rev-parse", "--show-prefix")
    if re.search(r": | #|\$\{\{|\n", inside):
        raise InputError(f"a workflow cannot name the folder {inside!r}. Rename it.")
    default_branch = _git(project_folder, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
    top = Path(_git(project_folder, "rev-parse", "--show-cdup"))
    files = _rendered(
        jaxstack=shlex.join(["jaxstack", "--file", f"{inside}stacks.yaml"]) if inside else "jaxstack",
        branches=[default_branch.removeprefix("origin/")] if default_branch else _likely(project_folder),
        submodules=(project_folder / top / ".gitmodules").exists(),
        source="${{ vars.JAXSTACK_SOURCE }}",
        editable=False,
    )
    return {top / path: content for path, content in files.items()}


def own_files() -> dict[Path, bytes]:
    """For jaxstack's repository, which installs itself from the checkout."""
    return _rendered(jaxstack="jaxstack", branches=["main"], submodules=False, source=".", editable=True)


def _likely(folder: Path) -> list[str]:
    """Branches that may be the default. The workflow publishes only from the one that is."""
    return sorted({"main", "master", _git(folder, "symbolic-ref", "--short", "HEAD") or "main"})


def _git(folder: Path, *arguments: str) -> str:
    """Empty if git has no answer, as outside a repository."""
    if not shutil.which("git"):
        return ""
    return process.capture(["git", "-C", folder, *arguments]).stdout.removesuffix("\n")


def _rendered(**values: object) -> dict[Path, bytes]:
    # GitHub's expressions use Jinja's usual braces.
    environment = jinja2.Environment(
        "[%",
        "%]",
        "[[",
        "]]",
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["json"] = json.dumps
    names = environment.list_templates(extensions=["yml"])
    return {Path(f".{name}"): environment.get_template(name).render(values).encode() for name in names}


if __name__ == "__main__":
    for path, content in own_files().items():
        atomic.write(shipped.ROOT / path, content)
