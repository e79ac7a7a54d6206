"""Each base is made once and kept, as Debian's packages would differ on another day.

Where a function takes `since`, whatever was made before that time is made again.
"""

import posixpath
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from jaxstack.base.model import CONDA_PACKAGES, DPKG_STATUS, Base
from jaxstack.cache import Table, key_of
from jaxstack.errors import InputError
from jaxstack.host import progress
from jaxstack.oci.formats import LAYER_FORMAT
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.spec import SYSTEM_PATH, ImageSpec

BASES = Table("bases", Base, lambda base: base.image.blobs, shared=True)
DEBIAN_LAYERS = 2
"""A base that needs no registry is Debian and CPython."""


def key(spec: ImageSpec) -> str:
    # A registry image's layers may be written again. Debian's stay, as they cannot be made the same twice.
    image = spec.base.image and (LAYER_FORMAT, spec.base.image)
    return key_of(spec.base.debian, image, str(spec.platform), spec.apt, spec.python)


def read_cached(store: Store, spec: ImageSpec) -> Base | None:
    return store.get(BASES, key(spec), lambda base: base.image.is_readable)


def find(store: Store, spec: ImageSpec) -> Base | None:
    """From the cache, or else from the registry."""
    return store.find(BASES, key(spec), lambda base: base.image.is_readable)


def get(store: Store, spec: ImageSpec, since: float = 0) -> Base:
    return _get_or_make(store, key(spec), since, lambda: _make(store, spec, since))


def add_packages(store: Store, base: Base, packages: Sequence[str], since: float = 0) -> Base:
    """The base with one more layer, or the base itself if it has those Debian packages."""
    installed = base.debian_packages if packages else {}
    have = {*installed, *(f"{name}={version}" for name, version in installed.items())}
    if not (missing := sorted(set(packages) - have)):
        return base

    def make() -> Base:
        from jaxstack.base import debian
        from jaxstack.oci import scan

        layer = debian.install(store, base.image, missing)
        status = scan.read([layer], [DPKG_STATUS])
        system = base.system | {path: content.decode() for path, content in status.items()}
        return Base(base.image.with_layers([layer]), base.python, system, time.time())

    return _get_or_make(store, key_of(base.image.digest, missing), since, make)


def _make_system(store: Store, spec: ImageSpec, since: float) -> Base:
    def bootstrap() -> Base:
        from jaxstack.base import debian

        layer = debian.bootstrap(store, spec.base.debian or "", spec.platform, spec.apt)
        image = Image.empty(spec.platform.arch).with_layers([layer])
        return _examine(image.with_settings({"PATH": SYSTEM_PATH}, Cmd=["bash"]), "")

    def pull() -> Base:
        if spec.installed is not None:
            from jaxstack.base import fromstack

            return replace(fromstack.make_base(store, spec), made=time.time())
        from jaxstack.oci import members, pulled

        with progress.step(f"pulling {spec.base.image}"):
            image = pulled.pull(store, spec.base.image or "", str(spec.platform))
        base = _examine(members.join(store, image), spec.python)
        if DPKG_STATUS not in base.system:
            raise InputError(f"{spec.base.image} cannot be a base: it is not Debian or Ubuntu.")
        return base

    if spec.base.image:
        name = key_of(LAYER_FORMAT, spec.base.image, str(spec.platform), spec.python)
        return add_packages(store, _get_or_make(store, name, since, pull), spec.apt, since)
    return _get_or_make(store, key_of(spec.base.debian, str(spec.platform), spec.apt), since, bootstrap)


def _make(store: Store, spec: ImageSpec, since: float) -> Base:
    from jaxstack.base import cpython

    if (base := _make_system(store, spec, since)).python and spec.base.image:
        return base
    image = base.image.with_layers([cpython.pack(store, spec.python, spec.platform)])
    path = f"{cpython.PREFIX}/bin:{image.env.get('PATH', SYSTEM_PATH)}"
    return _examine(image.with_settings({"PATH": path}), spec.python)


def _examine(image: Image, python: str) -> Base:
    from jaxstack.oci import scan

    folders = image.env.get("PATH", SYSTEM_PATH).split(":")
    candidates = [posixpath.join(folder, f"python{python}").lstrip("/") for folder in folders if python]
    found = scan.read(image.layers, [DPKG_STATUS, CONDA_PACKAGES, "opt/venv", *candidates])
    if "opt/venv" in found:
        raise InputError("the base image has an /opt/venv already. Name it in a workload's `stacks`.")
    # Debian's own interpreter is split over many packages, and cannot make a venv by itself.
    pythons = [f"/{path}" for path in candidates if path in found and not path.startswith("usr/bin/")]
    system = {path: found[path].decode() for path in (DPKG_STATUS, CONDA_PACKAGES) if path in found}
    return Base(image, next(iter(pythons), None), system, time.time())


def _get_or_make(store: Store, name: str, since: float, make: Callable[[], Base]) -> Base:
    return store.get_or_make(
        BASES,
        name,
        make,
        lambda base: base.made >= since and base.image.is_readable,
        ask_team=not since,
    )
