"""What git knows about a folder: the files that it ignores, tracks or lacks, and the history of a version."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jaxstack.cache import key_of
from jaxstack.errors import InputError
from jaxstack.host import process

# The folder may belong to another user, as in a CI container, so no program that it configures is run.
_GIT = ("git", "-c", "safe.directory=*", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null")
_LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
# In `ls-files -t --stage`, S marks what a sparse checkout skips, R what was deleted, and 160000 a submodule.
_MAYBE_ABSENT = re.compile(r"\0(?:([SR]) (?!160000)\d+|. 160000) \w+ \d\t([^\0]+)")
_MODE = re.compile(r"\x00100(\d+) \w+ \d\t([^\0]+)")
_SUBMODULE = re.compile(r"\x00160000 \w+ \d\t([^\0]+)")
_RENDERED = re.compile(r"(?<![^\0]) [MD] ([^\0]*/)?images/jax[^/\0]+/(Dockerfile|requirements\.in)\0")
_WHY_ABSENT = {
    "": "is a submodule that is not checked out. Run `git submodule update --init --recursive`",
    "S": "is tracked, but this sparse checkout lacks it. Run `git sparse-checkout disable`",
    "R": "is tracked, but missing. Bring it back with `git restore`, or record its removal with `git rm`",
}
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n(ext-.*\n)*oid sha256:\w{64}\s")


@dataclass(frozen=True)
class Absent:
    name: str
    """Its path from the folder that was asked about."""
    is_submodule: bool
    why: str
    """Why it is absent and how to get it, as a message that follows its name."""


@dataclass(frozen=True)
class History:
    """All that a build backend can learn from a repository."""

    top: Path
    tags: str
    """A digest of the tags, and of the branch's name."""
    state: str
    """A digest of the commit, and of which files are edited or added."""
    is_cut_short: bool
    """Whether this is a shallow clone that ends before the last tag with a number in it."""


def find_top(folder: Path) -> Path | None:
    """The top of the work tree that holds `folder`."""
    return next((each for each in (folder, *folder.parents) if is_top(each)), None)


def is_top(folder: Path) -> bool:
    """A submodule that was copied out of its repository has a .git file that leads nowhere."""
    if (path := folder / ".git").is_file():
        path = folder / os.fsdecode(path.read_bytes()).removeprefix("gitdir:").strip()
    return (path / "HEAD").exists()


def list_ignored(folder: Path) -> set[str]:
    """The paths under `folder` that git ignores, or `folder` itself. A folder stands for its content."""
    top = find_top(folder)
    assert top
    found = _list_files(top, *_LIST_IGNORED, "--", f":(literal){folder.relative_to(top)}")
    return found | {str(folder)} if found & set(map(str, folder.parents)) else found


def list_ignored_outside_git(folder: Path) -> set[str]:
    """What the .gitignore files under `folder` name, as if it were the top of a new repository."""
    with tempfile.TemporaryDirectory() as empty:
        _run(folder, "init", "--quiet", "--bare", "--template=", empty)
        return _list_files(folder, f"--git-dir={empty}", "--work-tree=.", *_LIST_IGNORED)


def list_tracked(folder: Path) -> set[str]:
    return _list_files(folder, "ls-files", "-z", "--cached") if find_top(folder) else set()


def list_absent(folder: Path) -> Iterator[Absent]:
    """What a clone with its submodules has under `folder`, and this work tree lacks."""
    listing = _run(folder, "ls-files", "-z", "-t", "--stage", "--cached", "--deleted")
    for state, name in _MAYBE_ABSENT.findall(f"\0{listing}"):
        path = folder / name
        if not (os.path.lexists(path) if state else any(each.name != ".git" for each in path.glob("*"))):
            yield Absent(name, not state, _WHY_ABSENT[state])


def read_committed_modes(top: Path) -> dict[str, int]:
    """By path, if git is set to overlook the modes on disk, as on a file system that does not keep them."""
    if _run(top, "config", "--type=bool", "--default=true", "core.fileMode").strip() == "true":
        return {}
    listed = _MODE.findall("\0" + _run(top, "ls-files", "-z", "--stage"))
    return {f"{top}/{name}": int(mode, 8) for mode, name in listed}


def is_lfs_pointer(content: bytes) -> bool:
    """https://github.com/git-lfs/git-lfs/blob/main/docs/spec.md"""
    return len(content) < 1024 and bool(_LFS_POINTER.match(content))


def read_history(top: Path) -> History | None:
    """None if there is no commit yet."""
    head = _run_or_empty(top, "rev-parse", "--is-shallow-repository", "HEAD", "--abbrev-ref", "HEAD")
    if not head:
        return None
    shallow, commit, branch = head.splitlines()
    tags = key_of(_run_or_empty(top, "show-ref", "--tags"), branch)
    state = key_of(commit, _read_status(top))
    return History(top, tags, state, shallow == "true" and not _reaches_a_tag(top))


def _reaches_a_tag(top: Path) -> bool:
    """Where a shallow history is cut, a commit seems to have no parent."""
    tag = _run_or_empty(top, "describe", "--tags", "--abbrev=0", "--match=*[0-9]*").strip()
    return bool(tag) and not _run(top, "rev-list", "--max-parents=0", f"refs/tags/{tag}..HEAD")


def _read_status(top: Path) -> str:
    """A build rewrites a stack's Dockerfile, which must not make the next one's version a dirty one."""
    options = ["--porcelain", "-z", "--untracked-files=no", "--no-renames"]
    return _RENDERED.sub("", _run(top, "--no-optional-locks", "status", *options))


def copy_history(top: Path, into: Path) -> None:
    """Make `into`, which holds some of the work tree's files, a repository with none of its settings."""
    # The other side of a clone does not get this process's settings.
    serve = f"--upload-pack={shlex.join([*_GIT, 'upload-pack'])}"
    _run(top, "clone", "--quiet", "--bare", "--template=", serve, ".", str(into / ".git"))
    # The clone's origin would be a path of this host.
    for setting in (("core.bare", "false"), ("remote.origin.url", "."), ("submodule.active", ".")):
        _run(into, "--git-dir=.git", "config", *setting)
    entries = _run(top, "ls-files", "-z", "--stage")
    _run(into, "update-index", "-z", "--index-info", stdin=entries)
    # Only the user's own edits make the copy look edited, and not the files that were left out of it.
    edited = {entry[3:] for entry in _read_status(top).split("\0")}
    unedited = {entry.partition("\t")[2] for entry in entries.split("\0")} - edited - {""}
    _run(into, "update-index", "-z", "--skip-worktree", "--stdin", stdin="\0".join(unedited))
    for name in _SUBMODULE.findall(f"\0{entries}"):
        if (into / name).is_dir() and is_top(top / name):
            copy_history(top / name, into / name)


def _list_files(folder: Path, *arguments: str) -> set[str]:
    return {os.path.normpath(f"{folder}/{name}") for name in _run(folder, *arguments).split("\0") if name}


def _run_or_empty(folder: Path, *arguments: str) -> str:
    """For a command that fails when its answer is "none"."""
    try:
        return _run(folder, *arguments)
    except process.ToolError:
        return ""


def _run(folder: Path, *arguments: str, stdin: str = "") -> str:
    if not shutil.which("git"):
        raise InputError(f"git is needed to tell which files in {folder} it ignores. Install git.")
    # A git hook sets these for its own repository.
    env = process.environment_without("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    with tempfile.NamedTemporaryFile() as output:
        outcome = process.capture(
            [*_GIT, *arguments], cwd=folder, env=env, stdin=os.fsencode(stdin), stdout=Path(output.name)
        )
        outcome.check(f"git, in {folder},")
        return os.fsdecode(output.read())
