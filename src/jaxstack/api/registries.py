"""Work on a registry other than publishing an image: logins, bases and finding a rev."""

import os
from collections.abc import Callable, Iterator

from jaxstack import conda, spec
from jaxstack.api import publishing
from jaxstack.api.project import Project
from jaxstack.base import bases
from jaxstack.engines.build import BUILDS
from jaxstack.errors import JaxstackError
from jaxstack.host import process
from jaxstack.matrix import Stack
from jaxstack.oci.registry import Repository
from jaxstack.publish import destination, revisions
from jaxstack.publish.revisions import Published
from jaxstack.spec import INPUTS_LABEL
from jaxstack.wheels.built import build_wheels


def connect(project: Project, *, or_last_used: bool = False) -> Repository:
    store = project.store
    return store.connect(
        destination.choose(store, project.matrix, project.registry.name, or_last_used=or_last_used)
    )


def log_in(project: Project, username: str, read_password: Callable[[], str]) -> str:
    """Store a login in Docker's settings or its credential helper, without trying it. Returns the host."""
    host = connect(project).host
    password, crane = os.fsencode(read_password()), conda.fetch_tool(project.store, "crane")
    command = [str(crane), "auth", "login", host, f"--username={username}", "--password-stdin"]
    process.capture(command, stdin=password).check("storing the login")
    return host


def push_base(project: Project, stack: Stack) -> Published:
    """Publish the stack's base, for use as `base: {image: ...}`."""
    with project.working():
        publisher = publishing.open_publisher(project.store, project.matrix)
        if not (base := bases.read_cached(project.store, project.spec(stack))):
            raise JaxstackError(f"the base of {stack.name} is not made. Run `jaxstack build {stack.name}`.")
        return publisher.push_base(base.image)


def find_rev(project: Project, stack: Stack, rev: int | None = None) -> Published:
    """That rev, or else the one that was built from today's inputs."""
    with project.working():
        history = revisions.History(connect(project, or_last_used=True), stack.name)
        return history.read_numbered(rev) if rev else history.find_by_inputs(_list_inputs(project, stack))


def _list_inputs(project: Project, stack: Stack) -> Iterator[str]:
    """The labels that an image of today's files can have. The first may take building a package's wheel."""
    project.store.focus(stack.name)
    if (locks := project.locks(stack)).state == "current":
        described = spec.describe(project.store, stack, locks)
        yield project.run(lambda: build_wheels(project.store, described)).inputs
        # A backend may write the time into its wheel, which then differs from the publisher's.
        for record, _ in project.store.list_offers(BUILDS, described.digest):
            yield record.image.labels[INPUTS_LABEL]
