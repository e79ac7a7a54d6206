"""The direct engine: joins the base, the wheels and the copied files, and runs the steps, with no daemon."""

from jaxstack.base import bases, tools
from jaxstack.base.model import Base
from jaxstack.engines import filelayers, layouts, steps, venv
from jaxstack.host import parallel
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.spec import INPUTS_LABEL, ImageSpec
from jaxstack.wheels import layers


def build(spec: ImageSpec, base: Base, store: Store) -> Image:
    image = install(spec, base, store)
    layout = layouts.read(store, spec, base, image)
    copied = layout.place(spec.copied)
    image = image.with_layers(filelayers.pack_copied(store, spec, copied))
    image = image.with_layers(layout.restore_folders(store, spec, copied))
    folder = {"WorkingDir": spec.workdir} if spec.workdir else {}
    image = steps.run(store, spec, image.with_settings(spec.environment(base.image.env), None, **folder))
    # A published stack's user and entry point stay, unless the workload has its own.
    earlier = base.image.settings if spec.installed is not None else {}
    entrypoint = list(spec.entrypoint) or earlier.get("Entrypoint")
    return image.with_settings(
        {},
        {**spec.labels, INPUTS_LABEL: spec.inputs},
        User=spec.user or earlier.get("User") or "root",
        Entrypoint=entrypoint,
        Cmd=None if entrypoint else ["bash"],
    )


def add_system(spec: ImageSpec, base: Base, store: Store) -> Base:
    """The base with the spec's further Debian packages and its tools."""
    return tools.add(store, bases.add_packages(store, base, spec.workload_apt), spec)


def install(spec: ImageSpec, base: Base, store: Store) -> Image:
    """The base with the venv complete, but none of the spec's settings or copied files."""
    with parallel.Pool(1) as meanwhile:
        installing = meanwhile.submit(add_system, spec, base, store)
        if spec.installed is None:
            wheels = layers.install(store, spec, len(base.image.layers))
        else:
            from jaxstack.engines import ontop

            wheels = ontop.install(store, spec, base)
    system = installing.result()
    described = venv.make_files(store, system, spec, wheels.versions)
    # A workload's layers lie on top of its stack's, as Docker shares only a common bottom of layers.
    return base.image.with_layers(
        [
            *wheels.of_stack,
            *system.image.layers[len(base.image.layers) :],
            *wheels.of_workload,
            filelayers.pack(store, spec, described, "venv, lock and jax-doctor"),
        ]
    )
