"""Build and Report -> registry."""

from collections.abc import Callable

from jaxstack.api import building
from jaxstack.cache import tracing
from jaxstack.checks.verdict import admit, read_report
from jaxstack.engines import build as builds
from jaxstack.engines.build import Build
from jaxstack.errors import InputError, JaxstackError
from jaxstack.matrix import Matrix, Stack
from jaxstack.oci import names
from jaxstack.oci.store import Store
from jaxstack.publish import destination, tags
from jaxstack.publish.push import Admitted, Publisher
from jaxstack.publish.revisions import Pushed
from jaxstack.publish.team import TeamStore

Target = Callable[[Publisher, Admitted], Pushed]
"""Publishes an image as something other than a rev."""


def open_publisher(store: TeamStore, matrix: Matrix, moving_tags: bool | None = None) -> Publisher:
    name = destination.choose(store, matrix, store.registry.name)
    return Publisher(store, name, matrix.moving_tags if moving_tags is None else moving_tags, store.signer)


def as_tag(matrix: Matrix, tag: str) -> Target:
    """A tag of the user's choice, which must not be one of those that `push` manages."""
    if not names.TAG.fullmatch(tag):
        raise InputError(
            f"`{tag}` is not a tag. Use up to 128 letters, digits, `_`, `.` and `-`, starting with a letter."
        )
    if tags.is_reserved(tag) or tag in matrix.stacks:
        raise InputError(
            f"`{tag}` has the form of a tag that jaxstack manages, such as a rev or a claim. Choose another."
        )
    return lambda publisher, admitted: publisher.push_aside(admitted, tag)


def as_experiment(publisher: Publisher, admitted: Admitted) -> Pushed:
    return publisher.push_aside(admitted, None)


def make_ready(store: Store, stack: Stack, today: Build | None) -> Build:
    """`today`, the recorded build of the stack's present inputs, with all of its layers and a report."""
    if not today or (today.image.is_readable and not building.is_whole(store, today)):
        raise JaxstackError(
            f"{stack.name} is not published: it has no image built from today's inputs. "
            f"Run `jaxstack build {stack.name}`."
        )
    admit(stack, read_report(store, today))
    build = building.rebuild_missing_layers(store, today)
    if build.image != today.image and not read_report(store, build):
        raise JaxstackError(
            f"{stack.name} is not published: a lost layer came out with another digest, so this image "
            f"has not been checked. Run `jaxstack test {stack.name}`."
        )
    return build


def push(publisher: Publisher, matrix: Matrix, build: Build, target: Target | None = None) -> Pushed:
    store = publisher.store
    with tracing() as trace:
        builds.read_record(store, build.stack, build.spec)
        report = read_report(store, build)
    admitted = Admitted(build, admit(build.stack, report), trace.uses)
    pushed = target(publisher, admitted) if target else publisher.push(admitted)
    destination.remember(store, matrix, publisher.repository.name)
    return pushed
