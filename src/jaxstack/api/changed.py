"""The stacks that differ between a git commit and the work tree."""

import os
import re
from contextlib import suppress
from pathlib import Path

from jaxstack import matrix
from jaxstack.api.project import Project
from jaxstack.checks import workload
from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import process, progress, shipped
from jaxstack.matrix import Stack


def list_to_build(project: Project, since: str | None) -> list[Stack]:
    """The stacks that differ from the commit `since`, or all of them, less those that await a first lock."""
    stacks = []
    with project.working():
        for stack in _list_changed(project, since) if since else project.matrix.select([]):
            if project.awaits_first_use(stack):
                progress.say(f"{stack.name}: left out until it is locked")
            else:
                stacks.append(stack)
    return stacks


def _list_changed(project: Project, reference: str) -> list[Stack]:
    """Compares what each stack is made of, so a comment touches none. When in doubt, a stack has changed."""
    stacks = list(project.matrix.stacks.values())
    with project.store.scratch() as scratch:
        if not (earlier := _load_project_at(project, reference, scratch)):
            return stacks
        return [
            stack
            for stack in stacks
            if (now := _list_inputs(project, stack.name)) is None or now != _list_inputs(earlier, stack.name)
        ]


def _load_project_at(project: Project, reference: str, scratch: Path) -> Project | None:
    path = project.matrix.path.resolve()
    try:
        top = Path(process.run(["git", "rev-parse", "--show-toplevel"], cwd=path.parent).removesuffix("\n"))
    except process.ToolError as error:
        raise InputError(f"--since needs {path} to lie in a git work tree: {error.output.strip()}") from None
    tree = f"{reference}^{{tree}}"
    if process.capture(["git", "cat-file", "-e", "--end-of-options", tree], cwd=top).status:
        # GitHub names forty zeros for a first push, and a commit that is gone for a forced one.
        if not re.fullmatch("[0-9a-f]{40}", reference):
            raise InputError(f"--since {reference}: git knows no such commit. Is it fetched?")
        progress.say(f"git does not have {reference[:12]}, so every stack counts as changed")
        return None
    if shipped.ROOT.is_relative_to(top) and (shipped.ROOT / "src").is_dir():
        # jaxstack runs from this repository, and these are the files that it puts into every image.
        own = [shipped.ROOT / "src/jax_doctor", shipped.TEMPLATES / "rootfs"]
        if process.run(["git", "diff", "--name-only", "--end-of-options", reference, "--", *own], cwd=top):
            return None
    try:
        _check_out(top, reference, scratch / "tree", scratch / "index")
        return Project(matrix.load(scratch / "tree" / path.relative_to(top)), project.store)
    except JaxstackError:
        return None


def _check_out(top: Path, reference: str, folder: Path, index: Path) -> None:
    """A commit's files, with the LFS files and submodules' commits that this machine has. None is fetched."""
    # An index of its own leaves the user's alone.
    env = os.environ | {"GIT_INDEX_FILE": str(index), "GIT_LFS_SKIP_DOWNLOAD_ERRORS": "1"}
    git = ["git", "-c", f"lfs.url={top.as_uri()}", "-c", "submodule.recurse=false"]
    index.unlink(missing_ok=True)
    process.run([*git, "read-tree", "--end-of-options", reference], cwd=top, env=env)
    process.run([*git, "checkout-index", "--all", f"--prefix={folder}/"], cwd=top, env=env)
    entries = process.run([*git, "ls-files", "--stage", "-z"], cwd=top, env=env)
    for commit, path in re.findall(r"(?:^|\0)160000 (\w+) 0\t([^\0]+)", entries):
        if (top / path / ".git").exists():
            with suppress(process.ToolError):  # It stays empty, and so differs from today's.
                _check_out(top / path, commit, folder / path, index)


def _list_inputs(project: Project, name: str) -> list[object] | None:
    if not (stack := project.matrix.stacks.get(name)):
        return None
    # For an earlier commit, only the Dockerfile shows which release of jaxstack it used.
    dockerfile = stack.folder / "Dockerfile"
    try:
        return [
            project.matrix.registry,
            project.locks(stack).state,
            project.spec(stack).digest,
            [check.digest for check in workload.read_checks(stack)],
            dockerfile.exists() and dockerfile.read_bytes(),
        ]
    except JaxstackError:
        return None
