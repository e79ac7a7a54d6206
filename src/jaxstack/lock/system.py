"""What a stack locks beside its Python packages: its base image in base.txt, and its tools in tools.txt."""

import re
from dataclasses import dataclass

from jaxstack import conda
from jaxstack.errors import JaxstackError
from jaxstack.host import atomic, progress
from jaxstack.matrix import Stack

_NOTE = "# Written by `jaxstack lock` for "


@dataclass(frozen=True)
class SystemLock:
    base_image: str | None = None
    """`REF@sha256:...`; None if the stack has no base image, or it is not locked yet."""
    is_current: bool = True
    tools: tuple[conda.Package, ...] = ()
    """Empty if the stack has no tools, or they are not locked yet."""


def read(stack: Stack) -> SystemLock:
    image, tools = _read_image(stack), _read_tools(stack)
    is_current = bool(image) == bool(stack.base.image) and bool(tools) == bool(stack.tools)
    return SystemLock(image, is_current, tools)


def _read_image(stack: Stack) -> str | None:
    if not stack.base.image or "@" in stack.base.image:
        return stack.base.image
    pinned = _text(stack, "base.txt").strip()
    return pinned if pinned.startswith(f"{stack.base.image}@sha256:") else None


def _read_tools(stack: Stack) -> tuple[conda.Package, ...]:
    """A damaged file counts as stale."""
    heading, *lines = _text(stack, "tools.txt").strip().splitlines() or [""] if stack.tools else [""]
    matches = [re.fullmatch(r"([\w-]+) ([\w.+!-]+-[\w.+!]+-[\w.+]+) ([0-9a-f]{64})", line) for line in lines]
    packages = tuple(conda.Package(*match.groups()) for match in matches if match)
    names = {package.identity[0] for package in packages}
    is_whole = all(matches) and names.issuperset(tool_names(stack))
    return packages if is_whole and heading == _heading(stack, len(packages)) else ()


def _text(stack: Stack, name: str) -> str:
    path = stack.folder / name
    return path.read_text("utf-8-sig", errors="replace") if path.exists() else ""


def _heading(stack: Stack, count: int) -> str:
    return f"{_NOTE}{stack.platform.conda}: {'; '.join(stack.tools)} ({count} packages)"


def tool_names(stack: Stack) -> tuple[str, ...]:
    return tuple(sorted({re.split(r"[ =<>!~]", tool)[0].lower() for tool in stack.tools}))


def resolve(
    stack: Stack, stored: SystemLock, parent: SystemLock | None, *, refresh: bool = False
) -> SystemLock:
    """Lock what is not locked yet, or with `refresh` everything. What a parent shares is taken from it."""
    image, tools = (None, ()) if refresh else (stored.base_image, stored.tools)
    if parent and stack.parent:
        if stack.parent.base == stack.base:
            image = image or parent.base_image
        if (stack.parent.tools, stack.parent.platform) == (stack.tools, stack.platform):
            tools = tools or parent.tools
    return SystemLock(image or _pin_image(stack), True, tools or _solve_tools(stack))


def _pin_image(stack: Stack) -> str | None:
    if not stack.base.image or "@" in stack.base.image:
        return stack.base.image
    from jaxstack.oci import pulled

    return f"{stack.base.image}@{pulled.resolve(stack.base.image)}"


def _solve_tools(stack: Stack) -> tuple[conda.Package, ...]:
    if not stack.tools:
        return ()
    try:
        with progress.step(f"locking the tools of {stack.name}"):
            return tuple(conda.solve(stack.tools, stack.platform.conda))
    except JaxstackError as error:
        raise JaxstackError(f"{stack.where('tools')}: {error}") from None


def write(stack: Stack, lock: SystemLock) -> None:
    if lock.base_image and lock.base_image != _read_image(stack):
        atomic.write(stack.folder / "base.txt", f"{lock.base_image}\n".encode())
    if lock.tools:
        lines = [_heading(stack, len(lock.tools)), *map(str, lock.tools), ""]
        atomic.write(stack.folder / "tools.txt", "\n".join(lines).encode())
    elif not stack.tools and _text(stack, "tools.txt").startswith(_NOTE):
        (stack.folder / "tools.txt").unlink()
