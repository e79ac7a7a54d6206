"""Pinned, tested JAX container images. `jaxstack.load` opens a project: see docs/reference/api.md."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os import PathLike

    from jaxstack.api.project import Project
    from jaxstack.host.progress import Reporter

__version__ = "0.4.0"


def load(path: "str | PathLike[str]" = "stacks.yaml", *, reporter: "Reporter | None" = None) -> "Project":
    """Read a matrix. Progress goes to `reporter`; without one, nothing is printed."""
    from jaxstack.api.project import Project

    return Project.load(path, reporter=reporter)
