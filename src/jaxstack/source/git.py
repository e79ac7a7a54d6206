"""What git knows about a folder: which files it ignores and tracks, and the history behind a version."""

import os
import shutil
import tempfile
from pathlib import Path

from jaxstack.errors import InputError
from jaxstack.host import process

# The folder may belong to another user, as in a CI container, so no program that it configures is run.
_GIT = ("git", "-c", "safe.directory=*", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null")
_IGNORED = ("--others", "--ignored", "--exclude-standard", "--directory")


def top_of(folder: Path) -> Path | None:
    """The top of the work tree that holds `folder`."""
    return next((each for each in (folder, *folder.parents) if is_top(each)), None)


def is_top(folder: Path) -> bool:
    """A submodule that was copied out of its repository has a .git file that leads nowhere."""
    if (path := folder / ".git").is_file():
        path = folder / os.fsdecode(path.read_bytes()).removeprefix("gitdir:").strip()
    return (path / "HEAD").exists()


def ignored(folder: Path) -> set[str]:
    """The paths under `folder` that git ignores, or `folder` itself. A folder stands for its content."""
    top = top_of(folder)
    assert top
    found = _listed(top, [], [*_IGNORED, "--", f":(literal){folder.relative_to(top)}"])
    return found | {str(folder)} if found & set(map(str, folder.parents)) else found


def ignored_outside_git(folder: Path) -> set[str]:
    """What the .gitignore files under `folder` name, as if it were the top of a new repository."""
    with tempfile.TemporaryDirectory() as empty:
        _run(folder, "init", "--quiet", "--bare", "--template=", empty)
        return _listed(folder, [f"--git-dir={empty}", "--work-tree=."], list(_IGNORED))


def tracked(folder: Path) -> set[str]:
    return _listed(folder, [], ["--cached"]) if top_of(folder) else set()


def revision(top: Path) -> str:
    """The commit, its nearest tag and whether files are edited; empty if there is no commit yet."""
    outcome = process.capture([*_GIT, "describe", "--tags", "--always", "--long", "--abbrev=40"], cwd=top)
    return outcome.stdout.strip() + ("-dirty" if outcome.stdout and _edited(top) else "")


def _edited(top: Path) -> set[str]:
    options = ["--porcelain", "-z", "--untracked-files=no", "--no-renames"]
    return {entry[3:] for entry in _run(top, "--no-optional-locks", "status", *options).split("\0") if entry}


def copy_history(top: Path, into: Path) -> None:
    """Make `into`, which holds some of the work tree's files, a repository with none of its settings."""
    _run(top, "clone", "--quiet", "--bare", "--template=", ".", str(into / ".git"))
    _run(into, "--git-dir=.git", "config", "core.bare", "false")
    _run(into, "read-tree", "HEAD")
    # Only the user's own edits make the copy look edited, and not the files that were left out of it.
    unedited = "\0".join(set(_run(into, "ls-files", "-z").split("\0")) - _edited(top) - {""})
    update = [*_GIT, "update-index", "-z", "--skip-worktree", "--stdin"]
    process.capture(update, cwd=into, stdin=os.fsencode(unedited), env=_environment()).check("git")


def _listed(folder: Path, settings: list[str], options: list[str]) -> set[str]:
    names = _run(folder, *settings, "ls-files", "-z", *options).split("\0")
    return {os.path.normpath(f"{folder}/{name}") for name in names if name}


def _environment() -> dict[str, str]:
    """A git hook sets these for its own repository."""
    return process.environment_without("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def _run(folder: Path, *arguments: str) -> str:
    if not shutil.which("git"):
        raise InputError(f"git is needed to tell which files in {folder} it ignores. Install git.")
    with tempfile.NamedTemporaryFile() as output:
        outcome = process.capture(
            [*_GIT, *arguments], cwd=folder, env=_environment(), stdout=Path(output.name)
        )
        outcome.check(f"git, in {folder},")
        return os.fsdecode(output.read())
