"""Build and Report -> registry."""

from jaxstack.api import building
from jaxstack.checks.verdict import stored
from jaxstack.engines.build import Build
from jaxstack.errors import JaxstackError
from jaxstack.matrix import Matrix, Stack
from jaxstack.oci.store import Store
from jaxstack.publish import destination, gate
from jaxstack.publish.push import Publisher, Pushed
from jaxstack.publish.signing import Signer


def publisher(
    store: Store, matrix: Matrix, registry: str | None, moving_tags: bool | None, key: str | None
) -> Publisher:
    repository = destination.choose(store.cache, matrix, registry)
    moving = matrix.moving_tags if moving_tags is None else moving_tags
    return Publisher(store, repository, moving, Signer.open(store.cache, key) if key else None)


def push(publisher: Publisher, matrix: Matrix, stack: Stack, today: Build | None) -> Pushed:
    """`today` is the recorded build of the stack's present inputs."""
    store = publisher.store
    if not today or (store.has(today.image.layers) and not building.is_whole(store, today)):
        raise JaxstackError(
            f"{stack.name} is not published: it has no image built from today's inputs. "
            f"Run `jaxstack build {stack.name}`."
        )
    gate.admit(stack, stored(store.cache, today))

    def attempt() -> Pushed:
        # If lost layers come out with another digest, no report covers the image, and it is refused.
        build = building.restored(store, today)
        return publisher.push(build, gate.admit(stack, stored(store.cache, build)))

    pushed = building.retrying(attempt)
    destination.remember(store.cache, matrix, publisher.repository)
    return pushed
