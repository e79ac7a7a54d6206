"""Work on a registry other than publishing an image: logins, bases and finding a rev."""

from collections.abc import Iterator
from copy import copy

from jaxstack import spec
from jaxstack.api import building, publishing
from jaxstack.api.project import Project
from jaxstack.base import bases
from jaxstack.engines.build import BUILDS
from jaxstack.errors import JaxstackError
from jaxstack.matrix import Stack
from jaxstack.oci.registry import Repository
from jaxstack.publish import destination, revisions
from jaxstack.publish.revisions import Published
from jaxstack.spec import INPUTS_LABEL
from jaxstack.wheels.built import with_built


def repository(project: Project, registry: str | None, *, or_last_used: bool = False) -> Repository:
    """`registry`, or else the matrix's."""
    return destination.choose(
        project.cache, project.matrix, registry or project.registry, or_last_used=or_last_used
    )


def push_base(project: Project, stack: Stack, registry: str | None, sign: str | None = None) -> Published:
    """Publish the stack's base, for use as `base: {image: ...}`."""
    if sign and sign != project.team.key:
        (project := copy(project)).use_registry(registry, sign=sign)
    with project.working():
        publisher = publishing.publisher(project.store, project.matrix, registry, None, project.team)
        if not (base := bases.cached(project.store, project.spec(stack))):
            raise JaxstackError(f"the base of {stack.name} is not made. Run `jaxstack build {stack.name}`.")
        return publisher.push_base(base.image)


def published(project: Project, stack: Stack, registry: str | None, rev: int | None = None) -> Published:
    """That rev, or else the one that was built from today's inputs."""
    if registry and registry != project.registry:
        (project := copy(project)).use_registry(registry, sign=project.team.key)
    with project.working():
        history = revisions.History(repository(project, registry, or_last_used=True), stack.name)
        return history.numbered(rev) if rev else history.built_from(_list_inputs(project, stack))


def _list_inputs(project: Project, stack: Stack) -> Iterator[str]:
    """The labels that an image of today's files can have. The first may take building a package's wheel."""
    project.team.focus(stack.name)
    if (locks := project.locks(stack)).state == "current":
        described = spec.describe(project.cache, stack, locks)
        yield building.retrying(lambda: with_built(project.store, described)).inputs
        # A backend may write the time into its wheel, which then differs from the publisher's.
        for record, _ in project.team.offers(BUILDS, described.digest):
            yield record.image.labels[INPUTS_LABEL]
