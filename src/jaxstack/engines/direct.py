"""The direct engine: joins the base, the wheels' layers and the copied files, with no daemon."""

from jaxstack.base import bases
from jaxstack.base.model import Base
from jaxstack.engines import filelayers, venv
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.spec import INPUTS_LABEL, ImageSpec
from jaxstack.wheels import layers


def build(spec: ImageSpec, base: Base, store: Store) -> Image:
    image = installed(spec, base, store).with_layers(filelayers.copied(store, spec))
    return image.with_settings(
        spec.environment(base.image.env),
        {**spec.labels, INPUTS_LABEL: spec.digest},
        User="root",
        Entrypoint=None,
        Cmd=["bash"],
        **({"WorkingDir": spec.workdir} if spec.workdir else {}),
    )


def installed(spec: ImageSpec, base: Base, store: Store) -> Image:
    """The base with the venv complete, but none of the spec's settings or copied files."""
    wheels = layers.of(store, spec, len(base.image.layers))
    system = bases.with_packages(store, base, spec.workload_apt, spec.python)
    described = venv.files(store.cache, system, spec, wheels.versions)
    # A workload's layers lie on top of its stack's, as Docker shares only a common bottom of layers.
    return base.image.with_layers(
        [
            *wheels.of_stack,
            *system.image.layers[len(base.image.layers) :],
            *wheels.of_workload,
            filelayers.of(store, spec, described, "venv, lock and jax-doctor"),
        ]
    )
