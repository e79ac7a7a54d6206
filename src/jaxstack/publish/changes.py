"""The stacks that differ between a git commit and the work tree."""

import os
import re
from pathlib import Path

from jaxstack import matrix, process, progress, spec
from jaxstack.checks import workload
from jaxstack.errors import InputError, JaxstackError
from jaxstack.matrix import Stack
from jaxstack.project import Project


def since(project: Project, reference: str) -> list[Stack]:
    """Compares what each stack is made of, so a comment touches none. When in doubt, a stack has changed."""
    stacks = list(project.matrix.stacks.values())
    with project.cache.scratch() as scratch:
        if not (earlier := _project_at(project, reference, scratch)):
            return stacks
        return [
            stack
            for stack in stacks
            if (now := _makings(project, stack.name)) is None or now != _makings(earlier, stack.name)
        ]


def _project_at(project: Project, reference: str, scratch: Path) -> Project | None:
    path = project.matrix.path.resolve()
    try:
        top = Path(process.run(["git", "rev-parse", "--show-toplevel"], cwd=path.parent).removesuffix("\n"))
    except process.ToolError as error:
        raise InputError(f"--since needs {path} to lie in a git work tree: {error.output.strip()}") from None
    # An index of its own leaves the user's alone.
    env = os.environ | {"GIT_INDEX_FILE": str(scratch / "index")}
    try:
        process.run(["git", "read-tree", "--end-of-options", reference], cwd=top, env=env)
    except process.ToolError:
        # GitHub names forty zeros for a first push, and a commit that is gone for a forced one.
        if not re.fullmatch("[0-9a-f]{40}", reference):
            raise InputError(f"--since {reference}: git knows no such commit. Is it fetched?") from None
        progress.say(f"git does not have {reference[:12]}, so every stack counts as changed")
        return None
    process.run(["git", "checkout-index", "--all", f"--prefix={scratch}/tree/"], cwd=top, env=env)
    try:
        return Project(matrix.load(scratch / "tree" / path.relative_to(top)), project.cache)
    except JaxstackError:
        return None


def _makings(project: Project, name: str) -> list[object] | None:
    if not (stack := project.matrix.stacks.get(name)):
        return None
    # What jaxstack itself puts into an image shows, for an earlier commit, only in the generated files.
    generated = [stack.folder / each for each in ("Dockerfile", "files.tar")]
    try:
        return [
            project.matrix.registry,
            project.lock_state(stack),
            spec.of(stack, project.locker).digest,
            [check.digest for check in workload.of(stack)],
            [path.read_bytes() for path in generated if path.exists()],
        ]
    except JaxstackError:
        return None
