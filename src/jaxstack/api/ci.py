"""The CI files for a project. jaxstack's own are made from the same templates: `make workflows`."""

import json
import re
import shlex
import shutil
from importlib import metadata
from pathlib import Path

import jinja2

from jaxstack.errors import InputError
from jaxstack.host import atomic, process, shipped

_TEMPLATES = shipped.TEMPLATES / "ci"
SOURCE_FILE = Path(".github/jaxstack-source.txt")
"""Says what pip installs jaxstack from. A repository variable would not reach a fork's pull request."""


def render_github_files(project_folder: Path) -> dict[Path, bytes]:
    """Workflows by their path from the folder. They go to its repository's top, which may be above it."""
    inside = _git(project_folder, "rev-parse", "--show-prefix")
    if re.search(r": | #|\$\{\{|\n", inside):
        raise InputError(f"a workflow cannot name the folder {inside!r}. Rename it.")
    top = Path(_git(project_folder, "rev-parse", "--show-cdup"))
    files = _render(
        jaxstack=shlex.join(["jaxstack", "--file", f"{inside}stacks.yaml"]) if inside else "jaxstack",
        branches=_list_branches(project_folder),
        own=False,
    )
    if not (project_folder / top / SOURCE_FILE).exists() and (source := _find_source()):
        files[SOURCE_FILE] = f"{source}\n".encode()
    return {top / path: content for path, content in files.items()}


def render_own_files() -> dict[Path, bytes]:
    """For jaxstack's repository, which installs itself from the checkout."""
    return _render(jaxstack="jaxstack", branches=["main"], own=True)


def _find_source() -> str | None:
    """The URL that this jaxstack was installed from, if a runner can use it. Its installer recorded that."""
    direct = json.loads(metadata.distribution("jaxstack").read_text("direct_url.json") or "{}")
    # A login or a query may be a secret.
    if not re.fullmatch(r"https://[^@?]+", url := str(direct.get("url"))):
        return None
    if repository := direct.get("vcs_info"):
        url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
    return url + (f"#subdirectory={direct['subdirectory']}" if "subdirectory" in direct else "")


def _list_branches(folder: Path) -> list[str]:
    """Branches that may be the default. The workflow publishes only from the one that is."""
    if default := _git(folder, "symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
        return [default.removeprefix("origin/")]
    return sorted({"main", "master", _git(folder, "symbolic-ref", "--short", "HEAD") or "main"})


def _git(folder: Path, *arguments: str) -> str:
    """Empty if git has no answer, as outside a repository."""
    if not shutil.which("git"):
        return ""
    return process.capture(["git", "-C", folder, *arguments]).stdout.removesuffix("\n")


def _render(**values: object) -> dict[Path, bytes]:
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
    environment.globals["source_file"] = SOURCE_FILE
    names = environment.list_templates(extensions=["yml"])
    return {Path(f".{name}"): environment.get_template(name).render(values).encode() for name in names}


if __name__ == "__main__":
    for path, content in render_own_files().items():
        atomic.write(shipped.ROOT / path, content)
