"""Starting a published image on a cluster."""

from collections.abc import Sequence

from jaxstack.api import registries
from jaxstack.api.project import Project
from jaxstack.host import progress
from jaxstack.matrix import Stack
from jaxstack.publish import xpk


def plan(project: Project, stack: Stack, arguments: Sequence[str], *, preflight: bool = True) -> xpk.Workload:
    """Check xpk's arguments against the stack. The result's `line(image)` is the command."""
    with project.working():
        return xpk.workload(stack, arguments, preflight=preflight)


def xpk_command(
    project: Project,
    stack: Stack,
    arguments: Sequence[str],
    registry: str | None = None,
    *,
    rev: int | None = None,
    preflight: bool = True,
) -> list[str]:
    """The `xpk workload create` command for the stack's published image, pinned by digest."""
    with project.working():
        planned = plan(project, stack, arguments, preflight=preflight)
        image = registries.published(project, stack, registry, rev)
        progress.say(f"{stack.name}: using {image.tag}")
    return planned.line(f"{image.repository}@{image.digest}")
